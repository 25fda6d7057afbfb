"""Is a target better than the baseline? Both go through the steps of `rank`, on one sample.

Whatever would tell them apart besides their answers is left out: their human votes, a signal that
only one has, and the limit on copies of incumbents.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from math import inf, isnan
from typing import NamedTuple

import polars as pl

from autoeval.checks.answers import Checked
from autoeval.method.calibrate import Reference
from autoeval.method.changes import differences
from autoeval.method.checks import check, findings
from autoeval.method.gaps import GapEstimate, gap_between
from autoeval.method.generate import generate
from autoeval.method.head_to_head import side_by_side, spaced_like, with_votes
from autoeval.method.likeness import Likeness, likeness_of, sketched, variogram_of
from autoeval.method.losses import IS_KNOWN, Losses
from autoeval.method.own_prompts import against
from autoeval.method.pack import Pack
from autoeval.method.run import Limits, Run
from autoeval.method.sample import NO_OPPONENT, Coverage, coverage_beside, sample
from autoeval.method.score import Placement, score
from autoeval.method.signals import FurtherSignals, further_signals
from autoeval.method.verdict import Case, Decision, Rule, decide
from autoeval.method.vote import vote
from autoeval.rating.line import BLANK
from autoeval.targets.target import Target
from data_schemas.comparison import Change

_MOST_LOST = 0.5  # of the baseline's answers, or of the judge's verdicts
_UNCHECKED = Checked([], [], {})
_NO_GAP = GapEstimate(0.0, 0.0, 0.0, freedom=inf, below=inf, above=inf)


@dataclass(frozen=True)
class Compared:
    pairs: pl.DataFrame  # the answers `side_by_side`, with the judge's votes
    likeness: Likeness
    case: Case
    decision: Decision
    changes: list[Change]
    checked: Checked  # the target's answers
    warnings: list[str]


class _Side(NamedTuple):
    target: Target
    answers: pl.DataFrame
    votes: pl.DataFrame
    further: FurtherSignals
    coverage: Coverage
    to_check: pl.DataFrame  # its answers, against another model's


def compare_target(
    target: Target,
    baseline: Target,
    pack: Pack,
    reference: Reference,
    samples: int,
    rule: Rule,
    run: Run,
) -> Compared | None:
    """The reference knows neither of the two. A dry run stops before the gap, and gives None."""
    target, baseline = target.suited_to(pack.battles), baseline.suited_to(pack.battles)
    # A target's failures are a verdict. The baseline's leave nothing to compare with.
    strict = Limits(samples, stop_early=False, max_lost=1.0 if run.dry_run else _MOST_LOST)
    lenient = strict._replace(max_lost=1.0, gives_up=False)

    battles = sample(pack.battles, [target, baseline], lenient)
    (theirs,) = generate(baseline, battles, strict, run)
    (ours,) = generate(target, battles, lenient, run)
    ours = spaced_like(ours, theirs)
    known = ours.select(IS_KNOWN).to_series() | theirs.select(IS_KNOWN).to_series()
    left_out, ours, theirs = ours.filter(~known), ours.filter(known), theirs.filter(known)
    to_check = ours, theirs
    if battles["model_b"][0] == NO_OPPONENT:
        to_check = against(ours, theirs, reference), against(theirs, ours, reference)
        ours, theirs = to_check[0], against(theirs, theirs, reference)

    voting = partial(vote, rating=reference.incumbents.rating, run=run)
    first = partial(voting, judge=pack.judge, survey=reference.judge_scores, keep_loaded=True)
    votes = [first(answers.filter(status="ok"), limits=strict) for answers in (ours, theirs)]
    pairs = with_votes(side_by_side(ours, theirs, baseline.name), partial(first, limits=None))
    pack.judge.close()
    sides = [
        _Side(
            own,
            answers,
            voted,
            further_signals(own.name, voted, reference, partial(voting, answers, limits=None)),
            coverage_beside(own, other, pack.battles, battles, pack.prompts),
            checked.filter(status="ok"),
        )
        for own, other, answers, voted, checked in zip(
            (target, baseline), (baseline, target), (ours, theirs), votes, to_check, strict=True
        )
    ]
    return None if run.dry_run else _concluded(sides, pairs, left_out, reference, rule)


def _concluded(
    sides: list[_Side],
    pairs: pl.DataFrame,
    left_out: pl.DataFrame,
    reference: Reference,
    rule: Rule,
) -> Compared:
    ours, theirs = sides
    # A target without a single answer has no score.
    placements = list(_placed(sides, reference)) if ours.votes.height else []
    with ThreadPoolExecutor(2) as pool:
        checking = [
            pool.submit(check, side.target.name, side.to_check, reference, placement)
            for side, placement in zip(sides, placements, strict=False)
        ]
        likeness = likeness_of(sketched(ours.answers), sketched(theirs.answers))
        gap = _gap(placements[0], placements[1], likeness, reference) if placements else _NO_GAP
        checks = [one.result() for one in checking] or [_UNCHECKED] * 2

    doubts = checks[0].doubts, checks[1].doubts
    changes, regressions, looming = differences(
        pairs, checks, rule.comparisons, is_behind=gap.centre < 0
    )
    informed = all(placement.has_say for placement in placements)
    identical = bool((pairs["key_a"] == pairs["key_b"]).all())
    case = Case(gap, pairs.height, identical, informed, regressions, *doubts, looming)
    warnings = [warning for placement in placements for warning in placement.warnings]
    warnings += _findings(sides, checks, left_out)
    return Compared(pairs, likeness, case, decide(case, rule), changes, checks[0], warnings)


def _placed(sides: list[_Side], reference: Reference) -> Iterator[Placement]:
    """From the signals that both have."""
    incumbents, rows = reference.incumbents, [side.further.row for side in sides]
    blank = [isnan(one.value + other.value) for one, other in zip(*rows, strict=True)]
    for side, row in zip(sides, rows, strict=True):
        row = tuple(BLANK if gone else signal for signal, gone in zip(row, blank, strict=True))
        # Where the other's file shows which prompts were wanted, each that is lacking counts.
        unknown = side.coverage.skipped if all(one.target.covered for one in sides) else 0.0
        losses = Losses.among(side.answers, side.votes, side.coverage.skipped - unknown)
        yield score(
            side.votes,
            losses.and_unknown(unknown),
            incumbents.votes.clear(),
            reference,
            incumbents.ratings,
            further=side.further._replace(row=row, copying=None),
        )


def _gap(one: Placement, other: Placement, likeness: Likeness, reference: Reference) -> GapEstimate:
    """A model that won or lost every battle may be any distance further out."""
    gap = gap_between(one, other, likeness, variogram_of(reference))
    if likeness.changed and None in (one.headline.low, other.headline.high):
        gap = gap._replace(below=inf)
    if likeness.changed and None in (one.headline.high, other.headline.low):
        gap = gap._replace(above=inf)
    return gap


def _findings(sides: list[_Side], checks: list[Checked], left_out: pl.DataFrame) -> Iterator[str]:
    for (target, answers, votes, _, coverage, _), checked in zip(sides, checks, strict=True):
        yield from (f"{target.name} is untrusted: {doubt.message}" for doubt in checked.doubts)
        yield from (one.message for one in findings(target, answers, votes, coverage, checked))
    if prompts := left_out["context_key"].n_unique():
        yield (
            f"On {prompts:,} prompts the calls of both {sides[0].target.name} and the baseline "
            "failed. Those were left out."
        )
