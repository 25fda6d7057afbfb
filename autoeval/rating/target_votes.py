"""The score of a model from its votes against opponents whose scores are fixed."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logit

from autoeval.rating import POINTS_PER_LOGIT, Floats, Integers, Mask
from autoeval.rating.bradley_terry import NO_CLUSTER

_PRIOR_CLUSTERS = 2  # the weight of the cautious guess of the dispersion
_MOST_STEPS, _LAST_STEP = 100, 1e-8  # in logits


class ScoreEstimate(NamedTuple):
    score: float
    variance: float  # from sampling, in points squared
    dispersion: float  # that variance over what as many independent coin flips would give
    prompts: float  # the independent ones behind that variance, in effect
    saturated: bool  # it won or lost everything, so `score` is a limit more than an estimate


class _Fit(NamedTuple):
    scores: Floats  # of each target
    information: Floats
    saturated: Mask
    surprise: Floats  # of each row


@dataclass(frozen=True)
class TargetVotes:
    """One entry a row of votes, from the target's side. Many targets can be estimated at once."""

    against: Floats  # the opponent's score, less what style gives the target
    p_win: Floats
    count: Floats
    cluster: Integers  # a target's votes on one prompt share a code; NO_CLUSTER stands alone
    target: Integers | None = None  # numbered from 0 without a gap, if there are several
    near: Floats | None = None  # a guess at each one's score, which saves time

    def estimate(self, typical_dispersion: float = 1.0) -> ScoreEstimate:
        return self.estimates(typical_dispersion)[0]

    def estimates(self, typical_dispersion: float) -> list[ScoreEstimate]:
        """Each maximum-likelihood score, with a sandwich variance clustered by prompt.

        With G clusters the sandwich's dispersion B / H is itself noisy, and zero at G = 1. So it
        is averaged with the cautious guess that each cluster is worth a single typical vote.
        """
        scores, information, saturated, surprise = self._fit
        cluster_size = self._products(1.0, 1.0) / self.votes
        clusters = self.votes / cluster_size
        observed = clusters * self._products(surprise, surprise) / information
        guessed = _PRIOR_CLUSTERS * typical_dispersion * cluster_size
        dispersion = (observed + guessed) / (clusters - 1 + _PRIOR_CLUSTERS)
        dispersion = np.maximum(dispersion, saturated)
        variances = POINTS_PER_LOGIT**2 * dispersion / information
        fields = scores, variances, dispersion, clusters, saturated
        return list(map(ScoreEstimate, *(one.tolist() for one in fields)))

    @property
    def scores(self) -> Floats:
        return self._fit.scores

    @cached_property
    def votes(self) -> Floats:
        """Of each target."""
        return self._totals(self.count)

    def residuals(self, score: float) -> Floats:
        return np.asarray(self.count * (self.p_win - expit(self._logits(score))))

    def covariances(self, other: "TargetVotes") -> Floats:
        """Of the sampling errors of each target's two scores, from two votes on each battle."""
        one, two = self._fit, other._fit
        shared = self._products(one.surprise, two.surprise)
        return POINTS_PER_LOGIT**2 * shared / (one.information * two.information)

    def log_likelihood(self, scores: Floats) -> Floats:
        against, row = np.unique(self.against, return_inverse=True)
        logits = (scores[:, None] - against) / POINTS_PER_LOGIT
        wins, losses = (np.bincount(row, self.count * p) for p in (self.p_win, 1 - self.p_win))
        return np.asarray(log_expit(logits) @ wins + log_expit(-logits) @ losses)

    def _logits(self, score: float) -> Floats:
        return (score - self.against) / POINTS_PER_LOGIT

    @cached_property
    def _fit(self) -> _Fit:
        """By Newton's method, with steps cut as in `bradley_terry.fit`."""
        votes, wins = self.votes, self._totals(self.count * self.p_win)
        margin = np.minimum(0.5, votes / 4)
        reachable = np.clip(wins, margin, votes - margin)
        start = self.near
        if start is None:
            start = self._totals(self.count * self.against) / votes
            start += POINTS_PER_LOGIT * logit(reachable / votes)
        odds = np.exp((start[self._owners] - self.against) / POINTS_PER_LOGIT)
        lead = np.zeros(len(start))
        for _ in range(_MOST_STEPS):
            expected = np.exp(lead)[self._owners] * odds
            unexpected = 1 / (1 + expected)
            expected *= unexpected
            foretold = self.count * expected
            information = self._totals(foretold * unexpected)
            step = (reachable - self._totals(foretold)) / information
            size = np.abs(step)
            lead += np.sign(step) * np.minimum(size, np.maximum(1, np.log1p(size)))
            if size.max() < _LAST_STEP:
                break
        scores = start + POINTS_PER_LOGIT * lead
        return _Fit(scores, information, reachable != wins, self.p_win - expected)

    @cached_property
    def _owners(self) -> Integers:
        return np.zeros(len(self.count), np.intp) if self.target is None else self.target

    def _totals(self, by_row: Floats) -> Floats:
        return np.asarray(np.bincount(self._owners, by_row), np.float64)

    def _products(self, first: Floats | float, second: Floats | float) -> Floats:
        """For each target, the sum over its clusters of the product of each one's two totals."""
        if (shared := self.cluster != NO_CLUSTER).any():
            totals = np.bincount(self.cluster[shared], (self.count * second)[shared])
            second = np.where(shared, totals[self.cluster], second)
        return self._totals(self.count * first * second)
