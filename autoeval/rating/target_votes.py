"""The score of one model from its votes against opponents whose scores are fixed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit

from autoeval.rating import POINTS_PER_LOGIT, REACH, Floats, Integers
from autoeval.rating.bradley_terry import NO_CLUSTER

_PRIOR_CLUSTERS = 2  # the weight of the cautious guess of the dispersion


class ScoreEstimate(NamedTuple):
    score: float
    variance: float  # from sampling, in points squared
    dispersion: float  # that variance over what as many independent coin flips would give
    prompts: float  # the independent ones behind that variance, in effect
    saturated: bool  # it won or lost everything, so `score` is a limit more than an estimate


@dataclass(frozen=True)
class TargetVotes:
    """One entry a row of votes, from the target's side."""

    against: Floats  # the opponent's score, less what style gives the target
    p_win: Floats
    count: Floats
    cluster: Integers  # votes on one prompt share a code; NO_CLUSTER stands alone

    def estimate(self, typical_dispersion: float = 1.0) -> ScoreEstimate:
        """The maximum-likelihood score, with a sandwich variance clustered by prompt.

        With G clusters the sandwich's dispersion B / H is itself noisy, and zero at G = 1. So it
        is averaged with the cautious guess that each cluster is worth a single typical vote.
        """
        votes, wins = self.count.sum(), self.count @ self.p_win
        margin = min(0.5, votes / 4)
        reachable = np.clip(wins, margin, votes - margin)
        score = brentq(
            lambda score: float(self.count @ expit(self._logits(score)) - reachable),
            self.against.min() - REACH,
            self.against.max() + REACH,
        )
        expected = expit(self._logits(score))
        information = self.count @ (expected * (1 - expected))
        cluster_size = self._products(*np.ones((2, len(expected)))) / votes
        clusters = votes / cluster_size
        observed = clusters * self._products(*[self.p_win - expected] * 2) / information
        guessed = _PRIOR_CLUSTERS * typical_dispersion * cluster_size
        dispersion = (observed + guessed) / (clusters - 1 + _PRIOR_CLUSTERS)
        if saturated := bool(reachable != wins):
            dispersion = max(dispersion, 1.0)
        return ScoreEstimate(
            score, POINTS_PER_LOGIT**2 * dispersion / information, dispersion, clusters, saturated
        )

    def residuals(self, score: float) -> Floats:
        return np.asarray(self.count * (self.p_win - expit(self._logits(score))))

    def covariance(self, other: "TargetVotes") -> float:
        """Of the sampling errors of two estimates from two parties' votes on the same battles."""
        influences = []
        for votes in (self, other):
            expected = expit(votes._logits(votes.estimate().score))
            influences.append(
                (votes.p_win - expected) / (votes.count @ (expected * (1 - expected)))
            )
        return POINTS_PER_LOGIT**2 * self._products(*influences)

    def log_likelihood(self, scores: Floats) -> Floats:
        against, row = np.unique(self.against, return_inverse=True)
        logits = (scores[:, None] - against) / POINTS_PER_LOGIT
        wins, losses = (np.bincount(row, self.count * p) for p in (self.p_win, 1 - self.p_win))
        return np.asarray(log_expit(logits) @ wins + log_expit(-logits) @ losses)

    def _logits(self, score: float) -> Floats:
        return (score - self.against) / POINTS_PER_LOGIT

    def _products(self, first: Floats, second: Floats) -> float:
        """The sum over clusters of the product of each one's two totals."""
        alone = self.cluster == NO_CLUSTER
        one, other = (
            np.bincount(self.cluster[~alone], (self.count * values)[~alone])
            for values in (first, second)
        )
        return float(one @ other + self.count[alone] @ (first * second)[alone])
