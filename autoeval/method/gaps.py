"""The gap between two placed models with its interval, and each candidate's chance of being best.

A model's error has the variance of its headline interval's lower side. Two that one calibrator
placed share its error, and the residuals of the prompts that both answered; both cancel in their
gap. What is left, besides sampling, is the judge's error about each. That is whole for unrelated
models, and shrinks by the `variogram` as their answers grow alike.
"""

from collections.abc import Mapping
from itertools import combinations
from math import atanh
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from autoeval.boards.board import as_arrays
from autoeval.method.likeness import Likeness
from autoeval.method.score import Placement
from autoeval.rating import POINTS_PER_LOGIT, TAIL
from autoeval.rating.linking import ScaleLink
from autoeval.rating.variogram import LEAST_SHARE, Variogram
from data_schemas.placement import Candidate, Gap, Shortlist

_DRAWS = 20_000


class GapEstimate(NamedTuple):
    """A Student-t distribution of how far one model is above another."""

    centre: float
    sampling: float  # the variance that more prompts would remove
    lasting: float  # the rest
    freedom: float
    below: float = 0.0  # points added to that side, for battles without a vote
    above: float = 0.0
    unearned: float = 0.0  # the part of the centre that may be none, for it is only added text

    def bounds(self, tail: float = TAIL, prompts: float = 1.0) -> tuple[float, float]:
        """With that chance of a miss on each side, and that many times the prompts."""
        variance = self.lasting + self.sampling / prompts
        reach = float(stdtrit(self.freedom, 1 - tail) * np.sqrt(variance))
        low, high = sorted([self.centre, self.centre - self.unearned])
        return low - reach - self.below, high + reach + self.above

    @property
    def sampling_share(self) -> float | None:
        return self.sampling / (self.sampling + self.lasting) if self.sampling else None


def gap_between(
    one: Placement,
    other: Placement,
    likeness: Likeness,
    variogram: Variogram,
    link: ScaleLink | None = None,
) -> GapEstimate:
    """How far `one` is above the `other`, to whose answers its own have that likeness."""
    pair, slope = (one, other), link.line.slope if link else 1.0
    freedom = min(placement.estimate.freedom for placement in pair)
    intervals = [link.linked(own.headline) if link else own.headline for own in pair]
    centres, low, high = as_arrays(intervals)
    below, above = slope * np.transpose([placement.unknown for placement in pair])
    # The upper side may give back a pull toward the mean, which two strong candidates share.
    reach = np.where(np.isfinite(low), centres - low - below, high - centres - above)
    variance = float(np.sum((reach / stdtrit(freedom, 1 - TAIL)) ** 2))
    if link:
        variance -= 2 * link.covariance(one.headline.score, other.headline.score)

    sampling, share = 0.0, 1.0
    if one.source == other.source == "autoeval":
        sampled = [placement.estimate.sampling_variance for placement in pair]
        if _placed_alike(one, other):
            together = _correlation(one.residuals, other.residuals)
            variance -= 2 * slope**2 * _covariance(one, other, together)
            sampled.append(-2 * together * float(np.sqrt(np.prod(sampled))))
            share = _error_share(one, other, likeness, variogram, variance)
        sampling = slope**2 * max(0.0, sum(sampled))

    # Where the same answers come in another order, rounding is all that differs.
    centre, sampling = round(float(centres[0] - centres[1]), 6), round(sampling, 6)
    # A judge is easiest to fool by adding to an answer, so the lead that this gives may be none.
    added = min(1.0, 2 * (likeness.extended if centre > 0 else likeness.shortened))
    return GapEstimate(
        centre + 0.0,
        sampling,
        share * max(0.0, variance - sampling),
        freedom,
        below=float(below[0] + above[1]),
        above=float(above[0] + below[1]),
        unearned=added * centre,
    )


def has_gaps(placement: Placement) -> bool:
    """Whether it has a score of its own, and not one that is only a limit."""
    bounds = placement.headline.low, placement.headline.high
    return placement.informed and (placement.source != "human" or None not in bounds)


def shortlist(gaps: Mapping[tuple[str, str], GapEstimate], top_k: int) -> Shortlist:
    """From the gap of every two candidates, in the order of their scores."""
    names = list(dict.fromkeys(name for pair in gaps for name in pair))
    apart = np.zeros((len(names), len(names)))
    for i, j in combinations(range(len(names)), 2):
        gap = gaps[names[i], names[j]]
        # What was added to a side counts as its standard deviations.
        spread = np.ptp(gap.bounds()) / 2 / stdtrit(gap.freedom, 1 - TAIL)
        apart[i, j] = apart[j, i] = spread**2
    # Only gaps matter to the order, so any covariance with these variances of gaps will do.
    centred = np.eye(len(names)) - 1 / len(names)
    variances, axes = np.linalg.eigh(-centred @ apart @ centred / 2)
    random, freedom = np.random.default_rng(0), min(gap.freedom for gap in gaps.values())
    noise = random.normal(size=(_DRAWS, len(names))) * np.sqrt(variances.clip(0)) @ axes.T
    noise /= np.sqrt(random.chisquare(freedom, (_DRAWS, 1)) / freedom)
    draws = noise - [0, *(gaps[names[0], name].centre for name in names[1:])]
    draws += random.normal(0, 1e-3, draws.shape)  # copies share their place evenly
    places, top_k = (-draws).argsort(axis=1).argsort(axis=1), min(top_k, len(names))
    return Shortlist(
        top_k=top_k,
        candidates=[
            Candidate(model=name, p_best=np.mean(own == 0), p_top_k=np.mean(own < top_k))
            for name, own in zip(names, places.T, strict=True)
        ],
        gaps=[_shown(*pair, gap) for pair, gap in gaps.items()],
    )


def _shown(better: str, worse: str, gap: GapEstimate) -> Gap:
    low, high = gap.bounds()
    return Gap(
        better=better,
        worse=worse,
        gap=gap.centre,
        low=low,
        high=high,
        resolved=low > 0 or high < 0,
        sampling_share=gap.sampling_share,
    )


def _placed_alike(one: Placement, other: Placement) -> bool:
    """By one calibrator, by two that were fitted on the same incumbents, or both by none."""
    first, second = (own.calibrator and own.calibrator.line for own in (one, other))
    return first == second


def _covariance(one: Placement, other: Placement, together: float) -> float:
    """Of their errors, were the judge's about each its own."""
    if one.calibrator is None:
        return 0.0
    avoidable = one.estimate.avoidable_variance * other.estimate.avoidable_variance
    shared = one.calibrator.covariance(one.signals, other.signals, (one.family, other.family))
    return shared + together * float(np.sqrt(avoidable))


def _error_share(
    one: Placement, other: Placement, likeness: Likeness, variogram: Variogram, whole: float
) -> float:
    """Of that variance. Likeness speaks only for what follows smoothly from the answers."""
    share = variogram.share(likeness.changed, likeness.distance)
    # A few answers can move a score only so far: two deviations turn each from a win to a loss.
    if likeness.changed < 1:
        most = 2 * POINTS_PER_LOGIT * atanh(likeness.changed)
        share = min(share, most**2 / max(whole, 1.0))
    if share and (one.further.copying or other.further.copying):
        return 1.0
    if one.further.relatives != other.further.relatives:
        share = max(share, LEAST_SHARE)
    from_files = sum(
        max(ours.weight, theirs.weight)
        for ours, theirs in zip(one.parts, other.parts, strict=True)
        if ours.kind == "file" and ours.value != theirs.value
    )
    return share + (1 - share) * min(1.0, from_files)


def _correlation(first: dict[str, float], second: dict[str, float]) -> float:
    """Of two candidates' residuals by prompt. A prompt that one did not answer counts as 0."""
    if first == second:
        return 1.0
    shared = sum(residual * second.get(prompt, 0.0) for prompt, residual in first.items())
    norms = [np.linalg.norm(list(residuals.values())) for residuals in (first, second)]
    return float(shared / (norms[0] * norms[1])) if all(norms) else 0.0
