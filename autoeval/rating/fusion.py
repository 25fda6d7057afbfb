"""A calibrated estimate as the prior, and a model's early human votes as the evidence."""

import numpy as np

from autoeval.rating import TAIL
from autoeval.rating.line import Estimate
from autoeval.rating.target_votes import TargetVotes

_GRID = np.sinh(np.linspace(-5, 5, 801))  # fine near the centre, and out to 74 scales


def fuse(
    prior: Estimate, votes: TargetVotes, enough_votes: int, opponents_variance: float = 0.0
) -> tuple[float, float, float]:
    """The posterior's median and 95% bounds, from fewer than `enough_votes` votes.

    The prior's precision fades as 1 - (votes / enough)^2, so the estimate has already met the human
    score when that takes over. Its t tails let votes overrule a judge that is far off. The
    likelihood is divided by its dispersion, which allows for ties and for shared prompts, and is
    flattened further by the variance of the opponents' mean score.
    """
    lower, upper = prior.scales / np.sqrt(1 - (votes.count.sum() / enough_votes) ** 2)
    human = votes.estimate()
    variance = human.variance + opponents_variance
    dispersion = human.dispersion * variance / human.variance
    around = prior.centre + np.where(_GRID < 0, lower, upper) * _GRID
    scores = np.union1d(around, human.score + variance**0.5 * _GRID)
    scale = np.where(scores < prior.centre, lower, upper)
    surprise = np.log1p(((scores - prior.centre) / scale) ** 2 / prior.freedom)
    log_density = votes.log_likelihood(scores) / dispersion - surprise * (prior.freedom + 1) / 2
    density = np.exp(log_density - log_density.max())
    mass = np.append(0, np.cumsum(np.diff(scores) * (density[1:] + density[:-1])))  # trapezoids
    median, low, high = np.interp(np.array([0.5, TAIL, 1 - TAIL]) * mass[-1], mass, scores)
    return float(median), float(low), float(high)
