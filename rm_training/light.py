"""Fitting the light reward model's head: the vote likelihood under a Gaussian prior.

The problem is convex, so it has one answer whatever the order of the votes. The prior is fixed, so
it fades as votes accumulate, and no vote outside the training rows has any say.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg
from threadpoolctl import threadpool_limits

from autoeval.errors import RunError
from autoeval.judges.light.scorer import BENDS, LightHead, dense_inputs
from autoeval.judges.light.text_features import BUCKETS, MEASURES, threads
from autoeval.rating import Floats
from rm_training.dataset import LEARNED
from rm_training.outcomes import log_chances, logits_of, outcomes_of, slopes_of
from rm_training.shards import Shard, Shards

Rows = NDArray[np.int64]

# Prior standard deviations of the weights. Those of the dense features come with the shards.
_GRAM_SD = 0.8
_BEND_SD = 0.03
_OFFSET_SD = 10.0

_VOTE_CURVATURE = 0.17  # of one vote's loss in the reward gap, typically
_COMMON_GRAMS = 100
_MOST_STEPS, _MOST_PASSES = 100, 200  # of Newton's method, and of conjugate gradients in each
_SETTLED = 1e-10  # the share of the loss that a further step would gain


def fit_head(
    shards: Shards, index: pl.DataFrame, start: LightHead | None = None, memory: float = 1.0
) -> LightHead:
    """The head that best explains the index's training votes.

    Args:
        start: A head to update. The prior is centred on it, as firmly as its votes fixed it.
        memory: The share of that firmness to keep.
    """
    wanted = index.select(LEARNED).to_series().to_numpy()
    weights = index["weight"].to_numpy()
    prior = _blank_head(shards, weights * wanted) if start is None else _faded(start, memory)
    learned = Shards(_as_inputs(shard, prior) for shard in shards.only(wanted))
    # Each thread takes whole shards: their products are too small to share.
    with threadpool_limits(1), threads() as pool:
        problem = _Problem(learned, index, prior, shards.prior_sd, pool)
        head = problem.head(_newton(problem))
    # Through bytes, so that the head gives the same rewards before and after it is saved.
    return LightHead.from_bytes(head.to_bytes())


def _newton(problem: "_Problem") -> Floats:
    """Truncated Newton: conjugate gradients find each step, more exactly as the steps shrink."""
    point = problem.origin
    here, shape = problem.at(point), (len(point), len(point))
    inverse = LinearOperator(shape, problem.rough_step, dtype=float)
    for _ in range(_MOST_STEPS):
        left = float(here.gradient @ problem.rough_step(here.gradient) / (1 + here.loss))
        if left < _SETTLED:
            return point
        curvature = LinearOperator(shape, here.curvature, dtype=float)
        # The share of the gradient to leave: ever less, but no less than it takes to settle.
        share = min(0.3, max(left**0.25, (_SETTLED / left) ** 0.5 / 3))
        step = cg(curvature, -here.gradient, rtol=share, maxiter=_MOST_PASSES, M=inverse)[0]
        # The slack is for rounding, as the n-grams' products are in float32.
        while (there := problem.at(point + step)).loss > here.loss * (1 + 1e-6):
            step /= 2
        point, here = point + step, there
    raise RunError(
        f"The light reward model did not converge in {_MOST_STEPS} steps. Check the `count` "
        "column and the weights for extreme values."
    )


def _as_inputs(shard: Shard, head: LightHead) -> Shard:
    dense: Any = dense_inputs(shard.features.dense, head.centre, head.spread)
    return shard._replace(features=shard.features._replace(dense=dense))


def _blank_head(shards: Iterable[Shard], weights: Floats) -> LightHead:
    """Zero weights, on features standardised over these battles."""
    sums = np.zeros((3, 1))
    for shard in shards:
        dense = shard.features.dense.astype(np.float64)
        weight = np.tile(weights[shard.rows], 2)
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


class _Point(NamedTuple):
    loss: float
    gradient: Floats
    curvature: Callable[[Floats], Floats]  # the Hessian's product with a vector


class _Problem:
    """The loss at a point: the n-gram weights, then the dense weights, then the two offsets."""

    def __init__(
        self,
        shards: Shards,
        index: pl.DataFrame,
        prior: LightHead,
        dense_sd: Floats,
        pool: Executor,
    ) -> None:
        self._shards, self._prior, self._pool = shards, prior, pool
        self._shares, self._offered = outcomes_of(index)
        self._weights = index["weight"].to_numpy()[:, None]
        self.origin = np.concatenate([prior.gram_weights, prior.dense_weights, prior.offsets])
        self._gram_precision = _GRAM_SD**-2 + prior.gram_evidence
        bend_sd = np.full(MEASURES * len(BENDS), _BEND_SD)
        self._precision = np.diag(np.r_[dense_sd, bend_sd, _OFFSET_SD, _OFFSET_SD] ** -2)
        self._precision[:-2, :-2] += prior.dense_evidence
        # Common n-grams overlap with each other and with the measures, which would slow the fit.
        usage = shards[0].features.grams.sum(axis=0)
        self._common = np.argpartition(-usage, _COMMON_GRAMS)[:_COMMON_GRAMS]
        self._gram_evidence, gaps, levels = self._summed(self._typical_curvature)
        self._dense_evidence = gaps[_COMMON_GRAMS:-2, _COMMON_GRAMS:-2]
        precision = block_diag(np.diag(self._gram_precision[self._common]), self._precision)
        self._block = np.r_[self._common, BUCKETS : len(self.origin)]
        self._factor = cho_factor(precision + gaps + levels)
        self._diagonal = np.ones_like(self.origin)
        self._diagonal[:BUCKETS] = self._gram_precision + self._gram_evidence

    def head(self, point: Floats) -> LightHead:
        return replace(
            self._prior,
            gram_weights=point[:BUCKETS],
            dense_weights=point[BUCKETS:-2],
            offsets=point[-2:],
            gram_evidence=self._prior.gram_evidence + self._gram_evidence,
            dense_evidence=self._prior.dense_evidence + self._dense_evidence,
        )

    def rough_step(self, gradient: Floats) -> Floats:
        """Newton's, if every vote had the typical curvature and rare n-grams did not overlap."""
        step = gradient / self._diagonal
        step[self._block] = cho_solve(self._factor, gradient[self._block], check_finite=False)
        return step

    def at(self, point: Floats) -> _Point:
        logs, weights = np.zeros_like(self._shares), self._weights

        def slopes(rows: Rows, logits: Floats) -> Floats:
            logs[rows] = log_chances(logits, self._offered[rows])
            return np.asarray(weights[rows] * (np.exp(logs[rows]) - self._shares[rows]))

        def bends(rows: Rows, logits: Floats) -> Floats:
            chances = np.exp(logs[rows])
            mean = (chances * logits).sum(axis=1, keepdims=True)
            return np.asarray(weights[rows] * chances * (logits - mean))

        def curvature(move: Floats) -> Floats:
            return self._pull(move) + self._through_votes(move, bends)

        pull = self._pull(point - self.origin)
        gradient = pull + self._through_votes(point, slopes)
        likelihood = np.sum(weights * self._shares * np.where(self._offered, logs, 0))
        return _Point(pull @ (point - self.origin) / 2 - likelihood, gradient, curvature)

    def _pull(self, move: Floats) -> Floats:
        """The prior's slope."""
        grams, rest = np.split(move, [BUCKETS])
        return np.concatenate([self._gram_precision * grams, self._precision @ rest])

    def _through_votes(self, point: Floats, respond: Callable[[Rows, Floats], Floats]) -> Floats:
        """One pass: from weights to each vote's logits, and from what they `respond` back again."""
        gram_weights = point[:BUCKETS].astype(np.float32)

        def through(shard: Shard) -> tuple[Floats, ...]:
            grams, dense, _ = shard.features
            rewards = grams @ gram_weights + dense @ point[BUCKETS:-2]
            by_reward, by_offset = slopes_of(respond(shard.rows, logits_of(rewards, point[-2:])))
            return by_reward.astype(np.float32) @ grams, by_reward @ dense, by_offset

        return np.concatenate(self._summed(through))

    def _summed(self, of_shard: Callable[[Shard], tuple[Floats, ...]]) -> list[Floats]:
        parts = self._pool.map(lambda at: of_shard(self._shards[at]), range(len(self._shards)))
        totals = [part.astype(np.float64) for part in next(parts)]
        for further in parts:
            for total, part in zip(totals, further, strict=True):
                total += part
        return totals

    def _typical_curvature(self, shard: Shard) -> tuple[Floats, ...]:
        """In each n-gram's weight; then in the block, from the gaps and from the levels."""
        size, (grams, dense, _) = len(shard.rows), shard.features
        weight = _VOTE_CURVATURE * self._weights[shard.rows, 0]
        offers_tie, offers_both_bad = self._offered[shard.rows, 2:].T
        grams_a, grams_b = grams[:size], grams[size:]
        evidence = weight.astype(np.float32) @ (grams_a - grams_b).power(2)
        a, b = np.split(np.hstack([grams[:, self._common].toarray(), dense]), 2)
        gaps = np.pad(a - b, [(0, 0), (0, 2)]) * np.sqrt(weight)[:, None]
        levels = np.column_stack([(a + b) / 2, np.zeros(size), -np.ones(size)])[offers_both_bad]
        levels *= np.sqrt(weight[offers_both_bad] / 2)[:, None]
        if offers_both_bad.any():
            evidence += (weight * offers_both_bad) @ (grams_a + grams_b).power(2) / 8
        of_levels = levels.T @ levels
        of_levels[-2, -2] += weight @ offers_tie
        return evidence, gaps.T @ gaps, of_levels
