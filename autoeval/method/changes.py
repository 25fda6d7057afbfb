"""What changed from the baseline's answers to a target's, and which changes are regressions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from autoeval.checks.answers import check_answers, exceeds
from autoeval.checks.faults import KINDS
from autoeval.checks.pairs import unanswered
from autoeval.data.battles import exchange_texts
from autoeval.data.style import FEATURES, style_counts
from autoeval.method.head_to_head import answered
from autoeval.rating import TAIL, Mask
from data_schemas.comparison import Change, Regression, Shortfall
from data_schemas.doubts import Doubt

# Shares of the prompts, over the baseline's. The first is worth about 10 points. The others are
# read from the text, where sound models of one maker differ by nearly that much.
_TOLERATED, _REFUSED, _STOPS_SHORT = 0.03, 0.05, 0.1
_TESTS = 6  # that share the chance of a false alarm
# These may be a matter of taste, or are counted here already.
_NOT_BROKEN = ("padding", "second_answer", "cut_off")
_WORDS: dict[Shortfall, str] = {
    "blank": "are blank",
    "failed": "failed",
    "refused": "are refusals",
    "cut_off": "are cut off",
}


class _Side(NamedTuple):
    text: pl.Series
    shortfalls: dict[Shortfall, Mask]
    truncated: Mask  # known to be cut off


class Differences:
    """Of answers that are `side_by_side`."""

    def __init__(self, pairs: pl.DataFrame) -> None:
        self._pairs = pairs
        texts = [exchange_texts(pairs[f"conversation_{seat}"])["response"] for seat in "ab"]
        sides = []
        for suffix, text, read in zip(("", "_b"), texts, unanswered(*texts), strict=True):
            ok, lost = (pairs[f"status{suffix}"] == "ok").to_numpy(), pairs[f"lost{suffix}"]
            truncated = ok & pairs[f"truncated{suffix}"].to_numpy()
            shortfalls: dict[Shortfall, Mask] = {
                "blank": lost.to_numpy(),
                "failed": ~ok & ~lost.to_numpy(),
                "refused": ok & read.refused & ~truncated,
                "cut_off": ok & (read.stops_short | truncated),
            }
            sides.append(_Side(text.filter(ok), shortfalls, truncated))
        self._ours, self._theirs = sides

    def changes(self) -> Iterator[Change]:
        ours, theirs = self._ours, self._theirs
        one, other = (style_counts(side.text).mean().fill_null(0) for side in (ours, theirs))
        for name in FEATURES:
            yield Change(of=name, baseline=other[name].item(), target=one[name].item())
        for kind, rows in ours.shortfalls.items():
            yield Change(of=kind, baseline=theirs.shortfalls[kind].mean(), target=rows.mean())

    def regressions(self, doubts: Sequence[Doubt], comparisons: int) -> list[Regression]:
        """`doubts` are the target's. The sign tests allow for the number of `comparisons`."""
        return [*self._shortfalls(TAIL / _TESTS / comparisons), *self._faults(doubts)]

    def _shortfalls(self, level: float) -> Iterator[Regression]:
        ours, theirs = self._ours.shortfalls, self._theirs.shortfalls
        tolerated = {"refused": _REFUSED, "cut_off": _STOPS_SHORT}
        found = {
            kind: exceeds(ours[kind], theirs[kind], tolerated.get(kind, _TOLERATED), level)
            for kind in ours
        }
        # A file does not say which of its answers reached a limit.
        surely_cut = self._ours.truncated & ~theirs["cut_off"], theirs["cut_off"] & ~ours["cut_off"]
        found["cut_off"] |= exceeds(*surely_cut, _TOLERATED, level)
        for kind in filter(found.get, found):
            yield Regression(kind=kind, message=_counts(ours[kind], theirs[kind], _WORDS[kind]))
        one, other = (np.any(list(side.values()), axis=0) for side in (ours, theirs))
        if not any(found.values()) and exceeds(one, other, _STOPS_SHORT, level):
            message = _counts(one, other, "are blank, failed, refusals or cut off")
            yield Regression(kind="unanswered", message=message)

    def _faults(self, doubts: Sequence[Doubt]) -> Iterator[Regression]:
        """Those that it has clearly more of than both the incumbents and the baseline."""
        if broken := {one.kind for one in doubts}.intersection(KINDS).difference(_NOT_BROKEN):
            found = Counter(check_answers(answered(self._pairs)).faults.values())
            for kind, size in ((kind, size) for kind, size in found.items() if kind in broken):
                message = (
                    f"{size} of its answers {KINDS[kind].symptom}, far more than the baseline's"
                )
                yield Regression(kind=kind, message=message)


def _counts(ours: Mask, theirs: Mask, words: str) -> str:
    return (
        f"{ours.sum()} of its {len(ours)} answers {words}, against {theirs.sum()} of the baseline's"
    )
