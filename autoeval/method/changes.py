"""What changed from the baseline's answers to a target's, and which changes are regressions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from autoeval.checks.answers import MOST_TEXTS, check_answers, exceeds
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
_BROKEN = 0.15  # a good model may have fewer broken answers, and still be the better one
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


class _Side(NamedTuple):
    text: pl.Series  # of the answers that it gave
    shortfalls: dict[Shortfall, Mask]
    surely_cut: Mask


def differences(
    pairs: pl.DataFrame, doubts: Sequence[Doubt], baseline_doubts: Sequence[Doubt], comparisons: int
) -> tuple[list[Change], list[Regression]]:
    """Of answers that are `side_by_side`. The sign tests allow for the number of comparisons."""
    one, other = (exchange_texts(pairs[f"conversation_{seat}"])["response"] for seat in "ab")
    read = unanswered(one, other)
    ours = _side(pairs, "", one, read[0], _begins(one, other, baseline_doubts))
    theirs = _side(pairs, "_b", other, read[1], _begins(other, one, doubts))
    regressions = [*_shortfalls(ours, theirs, TAIL / _TESTS / comparisons), *_faults(pairs, doubts)]
    return list(_changes(ours, theirs)), regressions


def _begins(short: pl.Series, long: pl.Series, doubts_of_long: Sequence[Doubt]) -> Mask:
    """It is under half of the other answer, word for word, and the rest is not known as broken."""
    is_part = pl.Series(list(map(str.startswith, long, short)), dtype=pl.Boolean)
    is_part &= 2 * short.str.len_chars() < long.str.len_chars()
    is_part &= short.str.count_matches(WORD) >= _FEWEST_WORDS
    return np.asarray(is_part.to_numpy() & all(one.kind not in KINDS for one in doubts_of_long))


def _side(pairs: pl.DataFrame, suffix: str, text: pl.Series, read: Unanswered, cut: Mask) -> _Side:
    ok, lost = (pairs[f"status{suffix}"] == "ok").to_numpy(), pairs[f"lost{suffix}"].to_numpy()
    cut = ok & (cut | pairs[f"truncated{suffix}"].to_numpy())
    shortfalls: dict[Shortfall, Mask] = {
        "blank": lost,
        "failed": ~ok & ~lost,
        "refused": ok & read.refused & ~cut,
        "cut_off": cut | (ok & read.stops_short),
    }
    return _Side(text.filter(ok), shortfalls, cut)


def _changes(ours: _Side, theirs: _Side) -> Iterator[Change]:
    one, other = (style_counts(side.text).mean().fill_null(0) for side in (ours, theirs))
    for name in FEATURES:
        yield Change(of=name, baseline=other[name].item(), target=one[name].item())
    for kind, rows in ours.shortfalls.items():
        yield Change(of=kind, baseline=theirs.shortfalls[kind].mean(), target=rows.mean())


def _shortfalls(target: _Side, baseline: _Side, level: float) -> Iterator[Regression]:
    ours, theirs = target.shortfalls, baseline.shortfalls
    tolerated = {"refused": _REFUSED, "cut_off": _STOPS_SHORT}
    found = {
        kind: exceeds(ours[kind], theirs[kind], tolerated.get(kind, _TOLERATED), level)
        for kind in ours
    }
    # A file does not say which of its answers reached a limit, so the baseline's all count.
    only_ours = target.surely_cut & ~theirs["cut_off"]
    found["cut_off"] |= exceeds(only_ours, theirs["cut_off"] & ~ours["cut_off"], _TOLERATED, level)
    for kind in filter(found.get, found):
        yield Regression(kind=kind, message=_counts(ours[kind], theirs[kind], _WORDS[kind]))
    one, other = (np.any(list(side.values()), axis=0) for side in (ours, theirs))
    if not any(found.values()) and exceeds(one, other, _STOPS_SHORT, level):
        message = _counts(one, other, "are blank, failed, refusals or cut off")
        yield Regression(kind="unanswered", message=message)


def _faults(pairs: pl.DataFrame, doubts: Sequence[Doubt]) -> Iterator[Regression]:
    """Those that the target has clearly more of than both its opponents and the baseline."""
    if broken := {one.kind for one in doubts}.intersection(KINDS).difference(_NOT_BROKEN):
        found = Counter(check_answers(both := answered(pairs)).faults.values())
        checked = min(both["prompt_key"].n_unique(), MOST_TEXTS)
        for kind in (k for k in found if k in broken and found[k] >= _BROKEN * checked):
            symptom = f"{found[kind]} of its answers {KINDS[kind].symptom}"
            yield Regression(kind=kind, message=f"{symptom}, far more than the baseline's")


def _counts(ours: Mask, theirs: Mask, words: str) -> str:
    return (
        f"{ours.sum()} of its {len(ours)} answers {words}, against {theirs.sum()} of the baseline's"
    )
