"""What can be told of a program without running it."""

from collections import Counter
from collections.abc import Sequence
from math import log1p

import numpy as np
import regex
from numpy.typing import NDArray

from autoeval.code.programs import find_program
from autoeval.code.syntax import Syntax, balanced, check_syntax
from autoeval.judges.blocks import Block
from autoeval.judges.text_features import LONGEST_TEXT
from autoeval.judges.turns import exchanges_of
from data_schemas.messages import Conversation

UNKNOWN = 0.5  # of a signal that is 1 for yes and 0 for no

_SD = 0.15

_QUOTED = regex.compile(r"""(?<!\w\w)([`'"])(.{0,200}?)\1""")
_WORD = regex.compile(r"\w+")
_NUMBER = regex.compile(r"(?<!\w)\d++")
_STEM = regex.compile(r"\p{Lu}?\p{Ll}{2,}+|\p{Lu}{2,}+")
_CALL = regex.compile(r"(?<!\w)(\w++)[ ]?\(")
_PLACEHOLDER = regex.compile(
    r"\b(?:TODO|FIXME|NotImplemented(?:Error)?)\b|(?i:(?:your|rest of(?: the)?) code)|\.\.\.[ \t]*+$"
    r"|['\"]<\w++>",
    regex.MULTILINE,
)


class StaticSignals(Block):
    """Whether the last response's code parses, and how closely it follows the prompt."""

    signals = ("parses",)

    def __call__(self, conversations: Sequence[Conversation]) -> NDArray[np.float32]:
        exchanges = [exchanges_of([conversation])[0][-1] for conversation in conversations]
        programs = [find_program(*exchange) for exchange in exchanges]
        rows = [
            _features(prompt[:LONGEST_TEXT], program.code[:LONGEST_TEXT], syntax)
            for (prompt, _), program, syntax in zip(
                exchanges, programs, check_syntax(programs), strict=True
            )
        ]
        return np.array(rows, np.float32)

    def prior_sd(self, width: int) -> NDArray[np.float64]:
        return np.full(width, _SD)


def _features(prompt: str, code: str, syntax: Syntax) -> list[float]:
    parses = UNKNOWN if syntax.parses is None else syntax.parses
    return [parses, len(_PLACEHOLDER.findall(code)) > 0]
