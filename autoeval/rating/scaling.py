"""Putting rewards of any scale on that of human votes."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_expit

from autoeval.rating.bradley_terry import Floats

# Logits for a typical gap. The floor keeps a judge without skill from being silenced or reversed.
_FLATTEST, _SHARPEST = 0.05, 20.0


def reward_scale(gaps: Floats, p_a: Floats, count: Floats) -> float:
    """The positive s for which sigmoid(s * gap) best predicts the human votes."""
    if not (sizes := np.abs(gaps[gaps != 0])).size:
        return 1.0
    typical = float(np.median(sizes))

    def loss(log_scale: float) -> float:
        logits = np.exp(log_scale) * gaps / typical
        return -float(count @ (p_a * log_expit(logits) + (1 - p_a) * log_expit(-logits)))

    bounds = (np.log(_FLATTEST), np.log(_SHARPEST))
    return float(np.exp(minimize_scalar(loss, bounds=bounds, method="bounded").x) / typical)
