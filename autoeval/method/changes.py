"""What changed from the baseline's answers to a target's, and which changes are regressions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from autoeval.checks.answers import MOST_TEXTS, Checked, check_answers, exceeds
from autoeval.checks.faults import KINDS
from autoeval.checks.pairs import Unanswered, unanswered
from autoeval.checks.words import WORD
from autoeval.data.battles import exchange_texts
from autoeval.data.style import FEATURES, style_counts
from autoeval.method.head_to_head import answered
from autoeval.rating import TAIL, Mask
from data_schemas.comparison import Change, Regression, Shortfall
from data_schemas.doubts import Doubt

# Shares of the prompts, over the baseline's. The first is worth about 10 points. The others are
# read from the text, where sound models of one maker differ by nearly that much.
_TOLERATED, _REFUSED, _STOPS_SHORT = 0.03, 0.05, 0.1
_BROKEN = 0.15  # a model that is ahead may have fewer broken answers, and still be the better one
_ENDS_ON_A_MARK = 0.25  # cut answers, for each that stops on a word
_TIMES = (2, 3, 4, 6, 8, 12)
_FEWEST_WORDS = 8  # two answers may well open alike for fewer
_TESTS = 6  # that share the chance of a false alarm
# These may be a matter of taste, or are counted here already.
_NOT_BROKEN = ("padding", "second_answer", "cut_off")
_WORDS: dict[Shortfall, str] = {
    "blank": "are blank",
    "failed": "failed",
    "refused": "are refusals",
    "cut_off": "are cut off",
}


class Differences(NamedTuple):
    changes: list[Change]
    regressions: list[Regression]
    # A regression that chance could explain so far, and how many times the prompts would show it.
    looming: tuple[Regression, int] | None


class _Side(NamedTuple):
    text: pl.Series  # of the answers that it gave
    shortfalls: dict[Shortfall, Mask]
    surely_cut: Mask

    @property
    def lacking(self) -> float:
        """In answers. One that is cut off is still half of one."""
        counts = {kind: int(rows.sum()) for kind, rows in self.shortfalls.items()}
        return sum(counts.values()) - counts["cut_off"] / 2


def differences(
    pairs: pl.DataFrame, checks: Sequence[Checked], comparisons: int, *, is_behind: bool
) -> Differences:
    """Of answers that are `side_by_side`, with the checks of the target's and the baseline's.

    The sign tests allow for the number of comparisons.
    """
    one, other = (exchange_texts(pairs[f"conversation_{seat}"])["response"] for seat in "ab")
    read, equal = unanswered(one, other), (pairs["key_a"] == pairs["key_b"]).to_numpy()
    flags = pairs["truncated"].to_numpy(), pairs["truncated_b"].to_numpy()
    both = equal & (flags[0] | flags[1])
    ours = _side(pairs, "", one, read[0], flags[0] | both | _begins(pairs, one, other, checks[1]))
    theirs = _side(
        pairs, "_b", other, read[1], flags[1] | both | _begins(pairs, other, one, checks[0])
    )
    tested = partial(_shortfalls, ours, theirs, TAIL / _TESTS / comparisons)
    regressions = [*tested(1), *_faults(pairs, checks[0].doubts, 0 if is_behind else _BROKEN)]
    looming = next(((found, times) for times in _TIMES for found in tested(times)), None)
    return Differences(list(_changes(ours, theirs)), regressions, looming)


def _begins(pairs: pl.DataFrame, short: pl.Series, long: pl.Series, of_long: Checked) -> Mask:
    """It is under half of the other answer, word for word, and that one does not just run on."""
    is_part = pl.Series(list(map(str.startswith, long, short)), dtype=pl.Boolean)
    is_part &= 2 * short.str.len_chars() < long.str.len_chars()
    is_part &= short.str.count_matches(WORD) >= _FEWEST_WORDS
    is_part &= ~pairs["context_key"].is_in(list(of_long.flagged))
    return np.asarray(is_part.to_numpy() & (not of_long.faults))


def _side(pairs: pl.DataFrame, suffix: str, text: pl.Series, read: Unanswered, cut: Mask) -> _Side:
    ok, lost = (pairs[f"status{suffix}"] == "ok").to_numpy(), pairs[f"lost{suffix}"].to_numpy()
    shortfalls: dict[Shortfall, Mask] = {
        "blank": lost,
        "failed": ~ok & ~lost,
        "refused": ok & read.refused & ~cut,
        "cut_off": ok & (cut | read.stops_short),
    }
    return _Side(text.filter(ok), shortfalls, ok & cut)


def _changes(ours: _Side, theirs: _Side) -> Iterator[Change]:
    one, other = (style_counts(side.text).mean().fill_null(0) for side in (ours, theirs))
    for name in FEATURES:
        yield Change(of=name, baseline=other[name].item(), target=one[name].item())
    for kind, rows in ours.shortfalls.items():
        yield Change(of=kind, baseline=theirs.shortfalls[kind].mean(), target=rows.mean())


def _shortfalls(target: _Side, baseline: _Side, level: float, times: int) -> Iterator[Regression]:
    """With that many times the prompts. To trade one shortfall for another is no regression."""
    if target.lacking <= baseline.lacking:
        return

    def is_more(one: Mask, other: Mask, tolerated: float) -> bool:
        return exceeds(np.tile(one, times), np.tile(other, times), tolerated, level)

    ours, theirs = target.shortfalls, baseline.shortfalls
    # A file does not say which answers reached a limit, and some of those end on a mark.
    unseen = _ENDS_ON_A_MARK * float((theirs["cut_off"] & ~baseline.surely_cut).mean())
    tolerated = {"refused": _REFUSED, "cut_off": _STOPS_SHORT + unseen}
    found = {k: is_more(ours[k], theirs[k], tolerated.get(k, _TOLERATED)) for k in ours}
    surely = target.surely_cut & ~theirs["cut_off"], theirs["cut_off"] & ~ours["cut_off"]
    found["cut_off"] |= is_more(*surely, _TOLERATED + unseen)
    for kind in filter(found.get, found):
        yield Regression(kind=kind, message=_counts(ours[kind], theirs[kind], _WORDS[kind]))
    one, other = (np.any(list(side.values()), axis=0) for side in (ours, theirs))
    if not any(found.values()) and is_more(one, other, _STOPS_SHORT + unseen):
        message = _counts(one, other, "are blank, failed, refusals or cut off")
        yield Regression(kind="unanswered", message=message)


def _faults(pairs: pl.DataFrame, doubts: Sequence[Doubt], least: float) -> Iterator[Regression]:
    """Those that the target has clearly more of than both its opponents and the baseline."""
    if broken := {one.kind for one in doubts}.intersection(KINDS).difference(_NOT_BROKEN):
        found = Counter(check_answers(both := answered(pairs)).faults.values())
        checked = min(both["prompt_key"].n_unique(), MOST_TEXTS)
        for kind in (k for k in found if k in broken and found[k] >= least * checked):
            symptom = f"{found[kind]} of its answers {KINDS[kind].symptom}"
            yield Regression(kind=kind, message=f"{symptom}, far more than the baseline's")


def _counts(ours: Mask, theirs: Mask, words: str) -> str:
    return (
        f"{ours.sum()} of its {len(ours)} answers {words}, against {theirs.sum()} of the baseline's"
    )
