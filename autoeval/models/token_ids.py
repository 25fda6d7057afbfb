"""Questions about lists of token ids."""

from itertools import takewhile
from operator import eq


def shared_start(ids: list[int], other: list[int]) -> int:
    return sum(takewhile(bool, map(eq, ids, other)))


def before_padding(ids: list[int], pad: int | None) -> list[int]:
    """Up to where a decoder's head reads: the last token that is not the pad."""
    return ids[: max((at for at, token in enumerate(ids) if token != pad), default=0) + 1]
