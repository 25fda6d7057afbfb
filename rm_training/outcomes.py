"""A vote's four outcomes, A, B, tie and both bad, and their chances as `loss` defines them.

In NumPy, as importing torch would take the light reward model longer than its fit.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import log_softmax

from autoeval.rating import Floats

DECISIVE = ~pl.col("outcome").is_in(["tie", "both_bad"])


def outcomes_of(index: pl.DataFrame) -> tuple[Floats, NDArray[np.bool_]]:
    """For rows of a training set's index: each outcome's share, and whether it was on offer."""
    outcome, p_a = pl.col("outcome"), pl.col("p_a")
    shares = index.select(
        a=p_a * DECISIVE, b=(1 - p_a) * DECISIVE, tie=outcome == "tie", bad=outcome == "both_bad"
    )
    always = pl.repeat(True, pl.len())
    offered = index.select(a=always, b=always, tie="offers_tie", bad="offers_both_bad")
    return shares.cast(pl.Float64).to_numpy(), offered.to_numpy()


def logits_of(rewards: Floats, offsets: Floats) -> Floats:
    """From the rewards of every side A and then every side B, and the tie and both-bad offsets."""
    a, b = rewards.reshape(2, -1)
    return np.array([a, b, offsets[0] + (a + b) / 2, np.full_like(a, offsets[1])]).T


def slopes_of(by_logit_n4: Floats) -> tuple[Floats, Floats]:
    """The transpose of `logits_of`: slopes in the logits, as slopes in the rewards and offsets."""
    a, b, tie, both_bad = by_logit_n4.T
    return np.concatenate([a + tie / 2, b + tie / 2]), np.array([tie.sum(), both_bad.sum()])


def log_chances(logits_n4: Floats, offered_n4: NDArray[np.bool_]) -> Floats:
    return log_softmax(np.where(offered_n4, logits_n4, -np.inf), axis=1)
