"""Lists and objects written as text: JSON, or Python's notation as pandas leaves it in a CSV file.

Nothing is evaluated. Python's own parser is no use here: NumPy prints an array without commas.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from autoeval.data.conversations import without_lone_surrogates
from autoeval.data.readers.limits import MOST_DEPTH

_HALF_CHARACTER = re.compile(r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)")
_TOKEN = re.compile(
    r"""\s*+(?:
      (?P<text>b?(?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"))
    | (?P<unused>,|dtype=(?:\w++|'[^']*+')|shape=\([\d, ]*+\))
    | (?P<open>[\[{(]|(?:array|list|np\.(?:str_|bool_|u?int\d++|float\d++))\()
    | (?P<close>[\]})])
    | (?P<word>:|[-+.\w]++)
    )""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(?:(x[\da-f]{2}|u[\da-f]{4}|U00(?:0[\da-f]|10)[\da-f]{4})|(.))")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_COLON = object()
_WORDS = {
    ":": _COLON,
    "None": None,
    "True": True,
    "False": False,
    "np.True_": True,
    "np.False_": False,
}
_CLOSING = {"[": "]", "{": "}", "(": ")"}


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"nested deeper than the limit of {MOST_DEPTH} levels")


def parse_json(text: str) -> Any:
    """Half of a character becomes U+FFFD."""
    try:
        return from_json(text)
    except (ValueError, TypeError):
        whole = _HALF_CHARACTER.sub(lambda found: r"\ufffd" if found[1] else found[0], text)
    try:
        return from_json(without_lone_surrogates(whole))
    except ValueError as error:
        raise TooDeep() if str(error).startswith("recursion limit") else error from None


def parse_nested(text: str) -> Any:
    """A cell in either notation. Raises ValueError."""
    try:
        return parse_json(text)
    except TooDeep:
        raise
    except ValueError:
        return _parse_python(text.rstrip())


def nested_or_text(cell: object) -> Any:
    """The list or object that a cell spells, or else the cell."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return parse_nested(cell)
    return cell


def _parse_python(text: str) -> Any:
    unclosed: list[tuple[str, list[Any]]] = []
    items: list[Any] = []
    position = 0
    while position < len(text):
        if (token := _TOKEN.match(text, position)) is None:
            raise ValueError(f"character {position + 1} starts no value")
        position = token.end()
        if token["text"]:
            items.append(_text(token["text"]))
        elif token["word"]:
            items.append(_word(token["word"]))
        elif token["open"]:
            if len(unclosed) == MOST_DEPTH:
                raise TooDeep()
            unclosed.append((token["open"], items))
            items = []
        elif token["close"]:
            if not unclosed or _CLOSING[unclosed[-1][0][-1]] != token["close"]:
                raise ValueError(f"the bracket at character {position} closes nothing")
            opening, outer = unclosed.pop()
            outer.append(_closed(opening, items))
            items = outer
    if unclosed:
        raise ValueError("it ends before its brackets are closed")
    return _closed("", items)


def _closed(opening: str, items: list[Any]) -> Any:
    colons = [at for at, item in enumerate(items) if item is _COLON]
    if opening == "{":
        keys = items[::3]
        paired = len(items) % 3 == 0 and colons == list(range(1, len(items), 3))
        if paired and all(isinstance(key, str | int) for key in keys):
            return dict(zip(keys, items[2::3], strict=True))
    elif opening in ("[", "(") and not colons:
        return items
    elif len(items) == 1 and not colons:  # such as array(...), or the whole cell
        return items[0]
    raise ValueError("it is not one list or object")


def _word(word: str) -> Any:
    if word in _WORDS:
        return _WORDS[word]
    try:
        return int(word) if word.lstrip("+-").isdigit() else float(word)
    except ValueError:
        cause = "NumPy left out a part at ..." if word == "..." else f"{word[:40]} is no value"
        raise ValueError(cause) from None


def _text(literal: str) -> str | bytes:
    def unescaped(escape: re.Match[str]) -> str:
        if not escape[1] and escape[2] not in _ESCAPED:
            raise ValueError(f"{escape[0]} is no escape")
        return chr(int(escape[1][1:], 16)) if escape[1] else _ESCAPED[escape[2]]

    text = _ESCAPE.sub(unescaped, literal.removeprefix("b")[1:-1])
    return text.encode("latin-1") if literal.startswith("b") else without_lone_surrogates(text)


def keys_of_items(cells: Iterable[object]) -> list[str]:
    """Of the objects in these lists. Writers leave out empty ones, so any row may add a key."""
    lists = (items for items in map(nested_or_text, cells) if isinstance(items, list))
    objects = (one for items in lists for one in items if isinstance(one, dict))
    return list(dict.fromkeys(key for one in objects for key in one))
