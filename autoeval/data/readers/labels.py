"""Whether a column such as `context` or `system` holds labels, and no part of the prompt."""

import re
from weakref import WeakKeyDictionary

import polars as pl

from autoeval.data.readers.notation import nested_or_text
from autoeval.data.readers.table import CHUNK_ROWS, Table
from autoeval.data.style import UNSPACED

_NO_PROSE = re.compile(r"(?i)[\d.,\s]*k?|true|false|none|null|nan|n/a")  # such as a context length
# The end of a sentence, a second line, or a run of a script that has no spaces, with
# Japanese's long-vowel mark, which belongs to no script.
_SENTENCE = rf"\w[.!?:\u3002\uff01\uff1f]$|\n|[{UNSPACED}\u30fc]{{6}}"
_WAY_OF_INPUT = re.compile(r"(?i)text|typed|keyboard|voice|speech|audio|image|file|api")
_MESSAGE_KEYS = {"role", "from", "content"}
_KEYS = {"history": _MESSAGE_KEYS, "tools": {"name", "function", "type"}}
_DOCUMENT_KEYS = {*_MESSAGE_KEYS, "text", "page_content"}
_LONGEST_NAME = 4  # words, as in Mac OS X 14

_known = WeakKeyDictionary[Table, dict[str, bool]]()


def holds_labels(table: Table, part: str, column: str) -> bool:
    """One cell of text settles it for all, wherever it stands. So does a mapping, or a layout."""
    if table.is_mapped(part) or column not in table.fields:
        return False
    if column not in (known := _known.setdefault(table, {})):
        known[column] = _has_only_labels(table, part, column)
    return known[column]


def is_no_prose(value: object) -> bool:
    return not isinstance(value, list | dict) and bool(_NO_PROSE.fullmatch(str(value)))


def _has_only_labels(table: Table, part: str, column: str) -> bool:
    found = False
    for chunk in table.unchecked_chunks([column], CHUNK_ROWS):
        if isinstance(cells := chunk.columns[column], pl.Series):
            cells = (cells.unique() if cells.dtype == pl.String else cells).to_list()
        for value in filter(None, map(nested_or_text, cells)):
            if _is_content(part, value):
                return False
            found = found or not is_no_prose(value)
    return found


def _is_content(part: str, value: object) -> bool:
    import regex  # late, as few files have such a column

    if part == "input":  # which may well be one word, or data
        return not _WAY_OF_INPUT.fullmatch(str(value))
    if isinstance(value, dict):
        filled = {key: item for key, item in value.items() if item is not None}
        if filled.keys() & _KEYS.get(part, _DOCUMENT_KEYS):
            return True
        return part != "history" and any(_is_content(part, item) for item in filled.values())
    if isinstance(value, list):
        is_pairs = part == "history" and any(isinstance(item, list) for item in value)
        return is_pairs or any(_is_content(part, item) for item in value)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    words = text.split()
    is_name = len(words) <= _LONGEST_NAME and all(w[0].isupper() or w[0].isdigit() for w in words)
    is_phrase = len(words) > 2 and not is_name and not text.startswith("Mozilla/")
    return is_phrase or bool(regex.search(_SENTENCE, text.strip()))
