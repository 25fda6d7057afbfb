"""Fitting the light reward model's head: the vote likelihood under a Gaussian prior.

The problem is convex, so it has one answer whatever the order of the votes. The prior is fixed, so
it fades as votes accumulate, and no vote outside the training rows has any say.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import torch
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from autoeval.errors import RunError
from autoeval.judges.light.scorer import BENDS, LightHead, dense_inputs
from autoeval.judges.light.text_features import BUCKETS, MEASURES
from autoeval.rating import Floats
from rm_training.dataset import LEARNED
from rm_training.loss import Labels, labels_of, vote_losses
from rm_training.shards import Shard, Shards

# Prior standard deviations of the weights. Those of the dense features come with the shards.
_GRAM_SD = 0.8
_BEND_SD = 0.03
_OFFSET_SD = 10.0

_VOTE_CURVATURE = 0.17  # of one vote's loss in the reward gap, typically
# Features overlap, so each is held less firmly than its own votes suggest. These two set how many
# steps a fit takes, and not its answer.
_OWN_GRAM_EVIDENCE, _DENSE_STRIDE = 0.3, 2.5
_MOST_STEPS = 2000


def fit_head(
    shards: Shards, index: pl.DataFrame, start: LightHead | None = None, memory: float = 1.0
) -> LightHead:
    """The head that best explains the index's training votes.

    Args:
        start: A head to update. The prior is centred on it, as firmly as its votes fixed it.
        memory: The share of that firmness to keep.
    """
    wanted, labels = index.select(LEARNED).to_series().to_numpy(), labels_of(index)
    prior = _blank_head(shards.only(wanted), labels) if start is None else _faded(start, memory)
    learned = Shards(_as_inputs(shard, prior) for shard in shards.only(wanted))
    problem = _Problem(learned, labels, prior, shards.prior_sd)
    # These products are too small to share: more threads only wait for each other.
    with threadpool_limits(1):
        result = minimize(
            problem.loss_and_gradient,
            np.zeros(problem.size),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": _MOST_STEPS, "maxcor": 20, "ftol": 1e-11, "gtol": 1e-4},
        )
    if not np.isfinite(result.fun) or np.abs(result.jac).max() > 0.1:
        raise RunError(
            f"The light reward model did not converge in {result.nit} steps. Check the `count` "
            "column and the weights for extreme values."
        )
    # Through bytes, so that the head gives the same rewards before and after it is saved.
    return LightHead.from_bytes(problem.head(result.x).to_bytes())


def _as_inputs(shard: Shard, head: LightHead) -> Shard:
    dense: Any = dense_inputs(shard.features.dense, head.centre, head.spread)
    return shard._replace(features=shard.features._replace(dense=dense))


def _blank_head(shards: Iterable[Shard], labels: Labels) -> LightHead:
    """Zero weights, on features standardised over these battles."""
    sums = np.zeros((3, 1))
    for shard in shards:
        dense = shard.features.dense.astype(np.float64)
        weight = np.tile(labels.weight_n.numpy()[shard.rows], 2).astype(np.float64)
        sums = sums + np.stack([weight @ dense**power for power in range(3)])
    centre = sums[1] / sums[0]
    spread = np.sqrt((sums[2] / sums[0] - centre**2).clip(0)) + 1e-3
    width = len(centre) + MEASURES * len(BENDS)
    return LightHead(
        centre=centre,
        spread=spread,
        gram_weights=np.zeros(BUCKETS),
        dense_weights=np.zeros(width),
        offsets=np.zeros(2),
        gram_evidence=np.zeros(BUCKETS),
        dense_evidence=np.zeros((width, width)),
    )


def _faded(head: LightHead, memory: float) -> LightHead:
    return replace(
        head, gram_evidence=head.gram_evidence * memory, dense_evidence=head.dense_evidence * memory
    )


class _Problem:
    """The loss in coordinates where its curvature is near 1, so that few steps are needed.

    A point is the move away from the prior's centre: n-gram weights, then dense weights, then the
    two offsets.
    """

    def __init__(self, shards: Shards, labels: Labels, prior: LightHead, dense_sd: Floats) -> None:
        self._shards, self._labels, self._prior = shards, labels, prior
        width = len(prior.dense_weights)
        self._gram_evidence, self._dense_evidence = np.zeros(BUCKETS), np.zeros((width, width))
        levels = np.zeros((width + 2, width + 2))
        for shard in shards:
            levels += self._add_curvature(shard)
        self._used = np.flatnonzero(self._gram_evidence)
        self._gram_precision = _GRAM_SD**-2 + prior.gram_evidence[self._used]
        evidence = _OWN_GRAM_EVIDENCE * self._gram_evidence[self._used]
        self._gram_step = (self._gram_precision + evidence) ** -0.5
        bend_sd = np.full(MEASURES * len(BENDS), _BEND_SD)
        self._precision = np.diag(np.r_[dense_sd, bend_sd, _OFFSET_SD, _OFFSET_SD] ** -2)
        self._precision[:width, :width] += prior.dense_evidence
        curvature = self._precision + levels + np.pad(self._dense_evidence, (0, 2))
        self._dense_step = _DENSE_STRIDE * solve_triangular(cholesky(curvature), np.eye(width + 2))
        self.size = len(self._used) + width + 2

    def head(self, point: Floats) -> LightHead:
        gram_move, move = self._moves(point)
        gram_weights = self._prior.gram_weights.copy()
        gram_weights[self._used] += gram_move
        return replace(
            self._prior,
            gram_weights=gram_weights,
            dense_weights=self._prior.dense_weights + move[:-2],
            offsets=self._prior.offsets + move[-2:],
            gram_evidence=self._prior.gram_evidence + self._gram_evidence,
            dense_evidence=self._prior.dense_evidence + self._dense_evidence,
        )

    def loss_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        head = self.head(point)
        gram_move, move = self._moves(point)
        gram_pull, gradient = self._gram_precision * gram_move, self._precision @ move
        loss = float(gram_pull @ gram_move + gradient @ move) / 2
        gram_gradient = np.zeros(BUCKETS)
        offsets_2 = torch.tensor(head.offsets, requires_grad=True)
        for shard in self._shards:
            grams, dense = shard.features.grams, shard.features.dense
            rewards = torch.tensor(grams @ head.gram_weights + dense @ head.dense_weights)
            reward_a_n, reward_b_n = rewards.requires_grad_().chunk(2)
            total = vote_losses(reward_a_n, reward_b_n, offsets_2, self._labels_of(shard)).sum()
            by_reward, by_offset = torch.autograd.grad(total, [rewards, offsets_2])
            loss += total.item()
            gram_gradient += by_reward.numpy() @ grams
            gradient += np.r_[by_reward.numpy() @ dense, by_offset.numpy()]
        gram_slope = (gram_gradient[self._used] + gram_pull) * self._gram_step
        return loss, np.r_[gram_slope, gradient @ self._dense_step]

    def _moves(self, point: Floats) -> tuple[Floats, Floats]:
        grams = len(self._used)
        return point[:grams] * self._gram_step, self._dense_step @ point[grams:]

    def _labels_of(self, shard: Shard) -> Labels:
        return Labels(*(column[torch.tensor(shard.rows)] for column in self._labels))

    def _add_curvature(self, shard: Shard) -> Floats:
        """Adds that in the reward gaps to the evidence; returns that in the levels and offsets."""
        labels, size = self._labels_of(shard), len(shard.rows)
        weight = _VOTE_CURVATURE * labels.weight_n.double().numpy()
        offers_tie, offers_both_bad = labels.offered_n4.numpy()[:, 2:].T
        grams, dense = shard.features.grams, shard.features.dense
        self._gram_evidence += weight @ (grams[:size] - grams[size:]).power(2)
        self._gram_evidence += (
            (weight * offers_both_bad) @ (grams[:size] + grams[size:]).power(2) / 8
        )
        gaps = dense[:size] - dense[size:]
        self._dense_evidence += (gaps.T * weight) @ gaps
        levels = np.column_stack(
            [(dense[:size] + dense[size:]) / 2, np.zeros(size), -np.ones(size)]
        )
        curvature: Floats = (levels.T * weight * offers_both_bad / 2) @ levels
        curvature[-2, -2] += weight @ offers_tie
        return curvature
