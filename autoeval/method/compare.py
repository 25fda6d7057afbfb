"""Comparing candidates: a paired interval for each gap, and each one's chance of being the best.

Their human scores follow a multivariate t. Each has the variance of its headline interval's lower
side. Two placed by one calibrator share its error, and the residuals of the prompts that both
answered; both cancel in their gap. The judge's error about each is taken as its own, and does not.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import stdtrit

from autoeval.boards.board import as_arrays
from autoeval.method.score import Placement
from autoeval.rating import TAIL, Floats
from autoeval.rating.calibrator import Calibrator
from autoeval.rating.linking import ScaleLink
from data_schemas.placement import Candidate, Gap, Shortlist

_DRAWS = 20_000


@dataclass(frozen=True)
class JointEstimate:
    """Of several placements' human scores."""

    names: list[str]
    centres: Floats
    covariance: Floats
    sampling: Floats  # the part of it that comes from the sample
    freedom: float

    def gap(self, target: str, baseline: str) -> Gap:
        """How far the target is above the baseline; negative if it is below."""
        one, other = self.names.index(target), self.names.index(baseline)
        contrast = np.eye(len(self.names))[one] - np.eye(len(self.names))[other]
        gap, variance = contrast @ self.centres, contrast @ self.covariance @ contrast
        reach = stdtrit(self.freedom, 1 - TAIL) * np.sqrt(variance)
        share = min(1.0, contrast @ self.sampling @ contrast / variance)
        return Gap(
            better=target,
            worse=baseline,
            gap=gap,
            low=gap - reach,
            high=gap + reach,
            resolved=bool(abs(gap) > reach),
            sampling_share=share
            if self.sampling[one, one] and self.sampling[other, other]
            else None,
        )


def shortlist(
    placements: Mapping[str, Placement], link: ScaleLink | None, top_k: int
) -> Shortlist | None:
    """None unless two candidates have a score of their own, and not one that is only a limit."""
    bounded = [
        name
        for name, one in placements.items()
        if one.informed
        and (one.source != "human" or None not in (one.headline.low, one.headline.high))
    ]
    if len(bounded) < 2:
        return None
    names = sorted(bounded, key=lambda name: (-placements[name].headline.score, name))
    joint = joint_estimate({name: placements[name] for name in names}, link)
    random = np.random.default_rng(0)
    noise = random.multivariate_normal(
        np.zeros(len(names)), joint.covariance, _DRAWS, check_valid="ignore"
    )
    draws = joint.centres + noise / np.sqrt(
        random.chisquare(joint.freedom, (_DRAWS, 1)) / joint.freedom
    )
    places = (-draws).argsort(axis=1).argsort(axis=1)
    top_k = min(top_k, len(names))
    return Shortlist(
        top_k=top_k,
        candidates=[
            Candidate(model=name, p_best=np.mean(own == 0), p_top_k=np.mean(own < top_k))
            for name, own in zip(names, places.T, strict=True)
        ],
        gaps=[joint.gap(*pair) for pair in combinations(names, 2)],
    )


def joint_estimate(by_name: Mapping[str, Placement], link: ScaleLink | None) -> JointEstimate:
    placements, size = list(by_name.values()), len(by_name)
    covariance, sampling = np.zeros((2, size, size))
    for i, j in np.ndindex(size, size):
        first, second = placements[i], placements[j]
        if first.source == second.source == "autoeval" and (shared := _calibrator(first, second)):
            together = _correlation(first.residuals, second.residuals)
            one, other = first.estimate, second.estimate
            sampling[i, j] = together * np.sqrt(one.sampling_variance * other.sampling_variance)
            families = first.family, second.family
            covariance[i, j] = shared.covariance(first.signals, second.signals, families)
            covariance[i, j] += together * np.sqrt(
                one.avoidable_variance * other.avoidable_variance
            )

    intervals = [placement.headline for placement in placements]
    freedom = min(placement.estimate.freedom for placement in placements)
    if link:
        covariance, sampling = link.carried(covariance), link.carried(sampling)
        covariance += [[link.covariance(a.score, b.score) for b in intervals] for a in intervals]
        intervals = [link.linked(interval) for interval in intervals]
    centres, low, high = as_arrays(intervals)
    # The upper side may give back a pull toward the mean, which two strong candidates share.
    reach = np.where(np.isfinite(low), centres - low, high - centres)
    np.fill_diagonal(covariance, (reach / stdtrit(freedom, 1 - TAIL)) ** 2)
    return JointEstimate(list(by_name), centres, covariance, sampling, freedom)


def _calibrator(first: Placement, second: Placement) -> Calibrator | None:
    """If both were placed by one, or by two that were fitted on the same incumbents."""
    one, other = first.calibrator, second.calibrator
    return one if one and other and one.line == other.line else None


def _correlation(first: dict[str, float], second: dict[str, float]) -> float:
    """Of two candidates' residuals by prompt. A prompt that one did not answer counts as 0."""
    shared = sum(residual * second.get(prompt, 0.0) for prompt, residual in first.items())
    norms = [np.linalg.norm(list(residuals.values())) for residuals in (first, second)]
    return float(shared / (norms[0] * norms[1])) if all(norms) else 0.0
