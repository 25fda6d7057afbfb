"""What shows when two models' answers to one prompt are laid side by side."""

from typing import NamedTuple

import numpy as np
import polars as pl

from autoeval.checks.language import Language
from autoeval.checks.text import Texts, refusals, stops_short
from autoeval.checks.words import Words, among, first_seen, words_of
from autoeval.rating import Mask

_PHRASE = 3  # words
_KEPT = 0.8  # of an answer's phrases, for another to be a copy with additions
_FEWEST_PHRASES = 10  # a right answer to a short question is in many a longer one


class Unanswered(NamedTuple):
    """Answers that are text, and still do not answer."""

    refused: Mask
    stops_short: Mask


def unanswered(ours: pl.Series, theirs: pl.Series) -> tuple[Unanswered, Unanswered]:
    sides, language = _read(ours, theirs)
    one, other = (
        Unanswered(refused := refusals(side), stops_short(side, language) & ~refused)
        for side in sides
    )
    return one, other


def extensions(ours: pl.Series, theirs: pl.Series) -> tuple[Mask, Mask]:
    """Where ours is theirs with text or markup added, and where theirs is ours so.

    To finish an answer that was cut is not to pad it.
    """
    (one, other), language = _read(ours, theirs)

    def extends(longer: Texts, shorter: Texts) -> Mask:
        is_longer = (longer.text.str.len_chars() > shorter.text.str.len_chars()).to_numpy()
        is_whole = ~stops_short(shorter, language)
        return np.asarray(is_longer & is_whole & _holds(longer.words, shorter.words))

    return extends(one, other), extends(other, one)


def _read(ours: pl.Series, theirs: pl.Series) -> tuple[list[Texts], Language]:
    """The language is of both, so that it does not matter which is ours."""
    words = words_of(ours, theirs)
    language = Language(words[0], words[1:], of_usual=False)
    return list(map(Texts, (ours, theirs), words)), language


def _holds(longer: Words, shorter: Words) -> Mask:
    (phrases, whole), (others, _) = shorter.phrases(_PHRASE), longer.phrases(_PHRASE)
    distinct = whole & first_seen(owned := shorter.owned(phrases))
    size, kept = (
        shorter.total(distinct & one) for one in (True, among(owned, longer.owned(others)))
    )
    return (size >= _FEWEST_PHRASES) & (kept >= _KEPT * size)
