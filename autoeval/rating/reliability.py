"""Whether outcomes happen as often as their probabilities say, and the scale at which they do."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_expit

from autoeval.rating import Floats
from data_schemas.judges import Reliability, ReliabilityBin

# Logits for a typical gap. The floor keeps a judge without skill from being silenced or reversed.
_FLATTEST, _SHARPEST = 0.05, 20.0
_BINS = 10


def reliability_bins(chances: Floats, shares: Floats, count: Floats) -> list[ReliabilityBin]:
    """Each tenth of probability that has cases. A row is a vote, and a column an outcome."""
    weight = np.repeat(count, chances.shape[1])
    tenth = np.minimum(chances.ravel() * _BINS, _BINS - 1).astype(int)
    cases, predicted, observed = (
        np.bincount(tenth, weight * np.ravel(values)) for values in (1, chances, shares)
    )
    return [
        ReliabilityBin(predicted=p / n, observed=y / n, cases=int(n))
        for p, y, n in zip(predicted, observed, cases, strict=True)
        if n
    ]


def reliability(vote: Floats, human: Floats, count: Floats) -> Reliability | None:
    """A judge's P(A wins) against the decisive human votes; None without any."""
    decisive = human != 0.5
    if not decisive.any():
        return None
    vote, human, count = vote[decisive], human[decisive], count[decisive]
    sides = (np.column_stack([chance, 1 - chance]) for chance in (vote, human))
    return Reliability(
        votes=int(count.sum()),
        accuracy=np.average(0.5 + np.sign(vote - 0.5) * (human - 0.5), weights=count),
        bins=reliability_bins(next(sides), next(sides), count),
    )


def reward_scale(gaps: Floats, p_a: Floats, count: Floats) -> float:
    """The positive s for which sigmoid(s * gap) best predicts the human votes."""
    if not (sizes := np.abs(gaps[gaps != 0])).size:
        return 1.0
    typical = float(np.median(sizes))

    def loss(log_scale: float) -> float:
        logits = np.exp(log_scale) * gaps / typical
        return -float(count @ (log_expit(logits) - (1 - p_a) * logits))

    bounds = (np.log(_FLATTEST), np.log(_SHARPEST))
    return float(np.exp(minimize_scalar(loss, bounds=bounds, method="bounded").x) / typical)
