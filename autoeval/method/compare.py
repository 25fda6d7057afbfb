"""Comparing candidates: a paired interval for each gap, and each one's chance of being the best.

Their human scores follow a multivariate t. Each has its headline interval's variance. Two placed on
one line share that line's error, and the luck of the prompts that both answered; both cancel in
their gap. The judge's error about each is taken as its own, and does not.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from autoeval.boards.board import as_arrays
from autoeval.method.score import Placement
from autoeval.rating.bradley_terry import TAIL, Floats
from autoeval.rating.calibrator import Calibration
from autoeval.rating.linking import linked
from data_schemas.placement import Candidate, Gap, Shortlist

_DRAWS = 20_000


class _Belief(NamedTuple):
    centres: Floats
    covariance: Floats
    sampling: Floats  # the part of it that comes from the sample
    freedom: float


def shortlist(
    placements: dict[str, Placement], link: Calibration | None, top_k: int
) -> Shortlist | None:
    """None unless two candidates have finite intervals."""
    bounded = [
        name for name, p in placements.items() if None not in (p.headline.low, p.headline.high)
    ]
    if len(bounded) < 2:
        return None
    names = sorted(bounded, key=lambda name: (-placements[name].headline.score, name))
    belief = _belief([placements[name] for name in names], link)
    random = np.random.default_rng(0)
    noise = random.multivariate_normal(
        np.zeros(len(names)), belief.covariance, _DRAWS, check_valid="ignore"
    )
    draws = belief.centres + noise / np.sqrt(
        random.chisquare(belief.freedom, (_DRAWS, 1)) / belief.freedom
    )
    places = (-draws).argsort(axis=1).argsort(axis=1)
    top_k = min(top_k, len(names))
    return Shortlist(
        top_k=top_k,
        candidates=[
            Candidate(model=name, p_best=np.mean(own == 0), p_top_k=np.mean(own < top_k))
            for name, own in zip(names, places.T, strict=True)
        ],
        gaps=[_gap(names, belief, *pair) for pair in combinations(range(len(names)), 2)],
    )


def _gap(names: list[str], belief: _Belief, better: int, worse: int) -> Gap:
    contrast = np.eye(len(names))[better] - np.eye(len(names))[worse]
    gap, variance = contrast @ belief.centres, contrast @ belief.covariance @ contrast
    reach = stdtrit(belief.freedom, 1 - TAIL) * np.sqrt(variance)
    known = belief.sampling[better, better] and belief.sampling[worse, worse]
    return Gap(
        better=names[better],
        worse=names[worse],
        gap=gap,
        low=gap - reach,
        high=gap + reach,
        resolved=bool(gap > reach),
        sampling_share=min(1.0, contrast @ belief.sampling @ contrast / variance)
        if known
        else None,
    )


def _belief(placements: Sequence[Placement], link: Calibration | None) -> _Belief:
    size = len(placements)
    covariance, sampling = np.zeros((2, size, size))
    for i, j in np.ndindex(size, size):
        first, second = placements[i], placements[j]
        if first.source == second.source == "autoeval" and first.line == second.line:
            together = _correlation(first.luck, second.luck)
            one, other = first.estimate, second.estimate
            sampling[i, j] = together * np.sqrt(one.sampling_variance * other.sampling_variance)
            covariance[i, j] = first.line.shared_variance(first.judge_score, second.judge_score)
            covariance[i, j] += together * np.sqrt(
                one.avoidable_variance * other.avoidable_variance
            )

    intervals = [placement.headline for placement in placements]
    freedom = min(placement.estimate.freedom for placement in placements)
    if link:
        scores = [interval.score for interval in intervals]
        shared = [[link.shared_variance(one, other) for one in scores] for other in scores]
        covariance, sampling = link.slope**2 * covariance + shared, link.slope**2 * sampling
        intervals = [linked(link, interval) for interval in intervals]
    centres, low, high = as_arrays(intervals)
    np.fill_diagonal(covariance, ((high - low) / 2 / stdtrit(freedom, 1 - TAIL)) ** 2)
    return _Belief(centres, covariance, sampling, freedom)


def _correlation(first: dict[str, float], second: dict[str, float]) -> float:
    """Of two candidates' luck by prompt. A prompt that one did not answer counts as none."""
    shared = sum(luck * second.get(prompt, 0.0) for prompt, luck in first.items())
    norms = [np.linalg.norm(list(luck.values())) for luck in (first, second)]
    return float(shared / (norms[0] * norms[1])) if all(norms) else 0.0
