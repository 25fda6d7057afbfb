"""How well estimates with intervals agree with live scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr
from scipy.stats import binomtest, kendalltau, rankdata

from autoeval.rating import TAIL, Floats, Mask, Z
from data_schemas.backtest import Agreement

_ROUNDS = 2000
_FEWEST_TO_RESAMPLE = 3


class Scored(NamedTuple):
    """One entry a model. An open bound is infinite."""

    score: Floats
    low: Floats
    high: Floats


def agreement(estimate: Scored, live: Scored, informed: Mask | bool = True) -> Agreement:
    """Every figure of a backtest; docs/method.md defines them.

    Args:
        informed: False for an estimate that is just the other models' mean. Those differ only by
            how the boards were aligned, so in the rank figures they all count as equal.
    """
    error = estimate.score - live.score
    covered = (estimate.low <= live.score) & (live.score <= estimate.high)
    width = estimate.high - estimate.low
    missed_by = np.maximum(estimate.low - live.score, live.score - estimate.high).clip(0)
    order = np.where(informed, estimate.score, live.score.mean())

    better, worse = np.nonzero(live.score[:, None] > live.score)
    live_gap, gap = live.score[better] - live.score[worse], order[better] - order[worse]
    right = (np.sign(gap.round(6)) + 1) / 2
    apart = np.maximum(
        estimate.low[better] - estimate.high[worse], estimate.low[worse] - estimate.high[better]
    )
    deviation = width / (2 * Z)
    chance_wrong = ndtr(-gap / np.hypot(deviation[better], deviation[worse]).clip(1e-9))

    comparable = len(better) > 0
    tau = kendalltau(order, live.score).statistic if comparable and np.ptp(order) else 0.0
    return Agreement(
        spearman=float(_spearman(order, live.score)) if comparable else None,
        kendall=float(tau) if comparable else None,
        mae=np.abs(error).mean(),
        bias=error.mean(),
        coverage=covered.mean(),
        top_coverage=covered[live.score >= np.quantile(live.score, 0.75)].mean(),
        half_width=_mean(width / 2),
        interval_score=_mean(width + missed_by / TAIL),
        inside_live=((live.low <= estimate.score) & (estimate.score <= live.high)).mean(),
        h2h_5=_mean(right[live_gap > 5]),
        h2h_10=_mean(right[live_gap > 10]),
        h2h_15=_mean(right[live_gap > 15]),
        separability=_mean((apart > 0).astype(np.float64)),
        brier=_mean(chance_wrong**2),
        uncertainty=dict(_uncertainty(order, live.score, error, int(covered.sum()))),
    )


def _uncertainty(
    order: Floats, live: Floats, error: Floats, covered: int
) -> Iterator[tuple[str, tuple[float, float]]]:
    """Wilson's interval for coverage; a bootstrap over models for the rest."""
    size = len(live)
    wilson = binomtest(covered, size).proportion_ci(method="wilson")
    yield "coverage", (float(wilson.low), float(wilson.high))
    if size < _FEWEST_TO_RESAMPLE:
        return
    drawn = np.random.default_rng(0).integers(size, size=(_ROUNDS, size))
    rounds = {
        "spearman": _spearman(order[drawn], live[drawn]),
        "mae": np.abs(error)[drawn].mean(axis=1),
    }
    for name, values in rounds.items():
        low, high = np.quantile(values, [TAIL, 1 - TAIL])
        yield name, (float(low), float(high))


def _spearman(first: Floats, second: Floats) -> Floats:
    """Along the last axis; 0 where either side has no order."""
    x, y = (rankdata(side, axis=-1) - (side.shape[-1] + 1) / 2 for side in (first, second))
    norm = np.sqrt((x * x).sum(axis=-1) * (y * y).sum(axis=-1))
    return np.asarray((x * y).sum(axis=-1) / norm.clip(1e-12))


def _mean(values: Floats) -> float | None:
    return float(values.mean()) if len(values) and np.isfinite(values).all() else None
