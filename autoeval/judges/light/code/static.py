"""What can be told of a program without running it. Saved heads depend on every detail here."""

import keyword
from collections import Counter
from collections.abc import Sequence
from math import log1p

import numpy as np
import regex
from numpy.typing import NDArray

from autoeval.judges.light.blocks import Block
from autoeval.judges.light.code.programs import find_program, last_exchange
from autoeval.judges.light.code.syntax import check_syntax
from autoeval.judges.light.text_features import LONGEST_TEXT
from data_schemas.messages import Conversation

UNKNOWN = 0.5  # of a signal that is 1 for yes and 0 for no

_SD = 0.15

_QUOTED = regex.compile(r"""(?<!\w\w)([`'"])(.{0,200}?)\1""")
_WORD = regex.compile(r"\w+")
_NUMBER = regex.compile(r"(?<!\w)\d++")
_SUBWORD = regex.compile(r"\p{Lu}?\p{Ll}{2,}+|\p{Lu}{2,}+")
_CALL = regex.compile(r"(?<!\w)(\w++) ?\(")
_VARIABLE = regex.compile(r"(?<![\w.])[^\W\d]\w*+(?! ?[(=])")
_BINDING = regex.compile(r"\b(?:for|lambda|as)\b(.{0,40}?)(?:\bin\b|:)")
_PLACEHOLDER = regex.compile(
    r"\b(?:TODO|FIXME|NotImplemented(?:Error)?)\b|(?i:(?:your|rest of(?: the)?) code)"
    r"|\.\.\.[ \t]*+$|['\"]<\w++>",
    regex.MULTILINE,
)


class StaticSignals(Block):
    """Whether the last response's code parses, and how closely it follows the prompt."""

    signals = ("parses", "has a placeholder", "uses all that the prompt quotes")

    def __call__(self, conversations: Sequence[Conversation]) -> NDArray[np.float32]:
        exchanges = list(map(last_exchange, conversations))
        programs = [find_program(*exchange) for exchange in exchanges]
        rows = [
            _features(prompt[:LONGEST_TEXT], program.code[:LONGEST_TEXT], syntax.parses)
            for (prompt, _), program, syntax in zip(
                exchanges, programs, check_syntax(programs), strict=True
            )
        ]
        return np.array(rows, np.float32)

    def prior_sd(self, width: int) -> NDArray[np.float64]:
        return np.full(width, _SD)


def _features(prompt: str, code: str, parses: bool | None) -> list[float]:
    return [
        UNKNOWN if parses is None else parses,
        bool(_PLACEHOLDER.search(code)),
        *_quoted_names(prompt, code),
        *_literals(prompt, code),
        *_variables(prompt, code),
        *_stems(prompt, code),
    ]


def _quoted_names(prompt: str, code: str) -> list[float]:
    """Whether the code takes up the names and values that the prompt puts in quotes."""
    asked, words, text = _quoted(prompt) - {""}, set(_WORD.findall(code.lower())), _squeezed(code)
    used = {item for item in asked if item in (words if _WORD.fullmatch(item) else text)}
    return [used == asked, *_coverage(asked, used)]


def _literals(prompt: str, code: str) -> list[float]:
    """Whether its strings and numbers are the prompt's, or made up."""
    strings, text = _quoted(code), _squeezed(prompt)
    asked, numbers = set(_NUMBER.findall(prompt)), set(_NUMBER.findall(code))
    return [
        *_coverage(strings, {string for string in strings if string and string in text}),
        *_coverage(asked, numbers),
        *_coverage(numbers, asked),
    ]


def _variables(prompt: str, code: str) -> list[float]:
    """Whether the variables that it reads are the prompt's, and whether it uses those it binds."""
    code = _QUOTED.sub('""', code)
    bound = set(_WORD.findall(" ".join(_BINDING.findall(code))))
    free = set(_VARIABLE.findall(code)) - bound - set(keyword.kwlist)
    counts = Counter(_WORD.findall(code))
    unused = sum(counts[name] == 1 for name in bound)
    return [*_coverage(free, set(_WORD.findall(prompt))), log1p(unused)]


def _stems(prompt: str, code: str) -> list[float]:
    """Whether its names, and those it calls above all, start like words of the prompt."""
    asked, named, called = (
        {word.lower()[:3] for word in _SUBWORD.findall(text)}
        for text in (prompt, code, " ".join(_CALL.findall(code)))
    )
    return [
        _coverage(asked, named)[0],
        *_coverage(named, asked),
        *_coverage(called, asked),
        log1p(len(named & asked)),
        log1p(len(called & asked)),
    ]


def _coverage(items: set[str], others: set[str]) -> list[float]:
    """The share of `items` that are among `others`, and how many are not."""
    return [len(items & others) / len(items) if items else UNKNOWN, log1p(len(items - others))]


def _quoted(text: str) -> set[str]:
    return {_squeezed(inside) for _, inside in _QUOTED.findall(text)}


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())
