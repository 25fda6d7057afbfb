"""Keeps an interval honest when it rests on few votes or few clusters.

The sandwich and the bootstrap read the noise from the votes, and a few votes can show none: one
tie fits perfectly. But a vote lies between 0 and 1, so its variance is at most p (1 - p), whatever
was seen. Let v be what a cluster would add to a score's variance if its votes were that noisy and
moved together. Then:

- the score rests on n = (sum v)^2 / sum v^2 effective votes (Satterthwaite), and the interval gets
  the usual n / (n - 1) and Student's t with n - 1 degrees of freedom;
- that widening stops at the ceiling, sum v, which needs no estimate of the noise;
- the variance is at least the floor, sum v / n: one such cluster may be among those not seen.

All three fade as 1 / n.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from autoeval.rating import TAIL, Floats, Integers, Z
from autoeval.rating.bradley_terry import Cells, influence, seat_codes, sum_by, sum_by_seats

# A cluster with less leverage holds under 1% of the information on any score. Counting each of
# its pairs as a cluster then changes little, and saves a pass over clusters x models.
_SMALL_LEVERAGE = 0.01
_BLOCK = 1 << 21  # numbers held at once


@dataclass(frozen=True)
class Guard:
    effective_votes: Floats
    floor: Floats  # half-widths, in logits
    ceiling: Floats

    def widen(self, half_widths: Floats) -> Floats:
        freedom = np.maximum(self.effective_votes - 1, 0.5)
        student = half_widths * np.sqrt(1 + 1 / freedom) * stdtrit(freedom, 1 - TAIL) / Z
        widened = np.maximum(half_widths, np.minimum(student, self.ceiling))
        return np.asarray(np.maximum(widened, self.floor))


class Noise:
    """Adds up the most that the votes could vary, one of the `independent_parts` at a time."""

    def __init__(self, information: Floats, size: int) -> None:
        self._information = information
        # Measured from the well-known models, so that one barely known model widens only itself.
        self._centre = information.diagonal()[:size]
        self._reach = influence(information[:size, :size], self._centre)
        self._squares, self._fourths = np.zeros((2, size, size))
        self._wide = np.zeros((2, size))

    def add(self, cells: Cells, p: Floats) -> None:
        variance = cells.weight**2 * (p * (1 - p))
        if cells.cluster is None:
            squares = cells.count * variance
            self._squares += cells.by_pair(squares)
            self._fourths += cells.by_pair(squares * variance)
            return
        cluster, seats, together, leverage = _cluster_pairs(
            cells, cells.cluster, np.sqrt(variance), self._reach
        )
        is_wide = ((np.bincount(cluster) > 1) & (leverage > _SMALL_LEVERAGE))[cluster]
        squares = np.where(is_wide, 0.0, together**2)
        for totals, values in ((self._squares, squares), (self._fourths, squares**2)):
            ordered = sum_by_seats(seats, values, cells.size)
            totals += ordered + ordered.T
        if is_wide.any():
            a, b = np.divmod(seats[is_wide], cells.size)
            self._wide += _wide_moments(cluster[is_wide], a, b, together[is_wide], self._reach)

    def guard(self) -> Guard:
        centre, reach, wide = self._centre, self._reach, self._wide
        narrow = _pair_moments(self._squares, self._fourths, reach)
        total = narrow[0] + wide[0]
        effective_votes = np.maximum(total**2 / (narrow[1] + wide[1]), 1)
        # In a wide cluster one side alone may carry a vote's whole noise, not only its half.
        ceiling = total + wide[0]
        if len(self._information) > len(centre):
            with_style = influence(self._information, centre)[:, : len(centre)]
            inflation = _own_variance(with_style, centre) / _own_variance(reach, centre)
            total, ceiling = total * inflation, ceiling * inflation
        return Guard(effective_votes, Z * np.sqrt(total / effective_votes), Z * np.sqrt(ceiling))


def _own_variance(reach: Floats, centre: Floats) -> Floats:
    return np.asarray(reach.diagonal() - reach @ centre / centre.sum())


def _cluster_pairs(
    cells: Cells, cluster: Integers, noise: Floats, reach: Floats
) -> tuple[Integers, Integers, Floats, Floats]:
    """Cluster, seats and summed noise of each pair in each cluster; each cluster's leverage."""
    seats = seat_codes(np.minimum(cells.a, cells.b), np.maximum(cells.a, cells.b), cells.size)
    clusters = int(cluster.max()) + 1
    resistance = np.add.outer(reach.diagonal(), reach.diagonal()) - reach - reach.T
    information = cells.count * noise**2 / cells.weight
    leverage = sum_by(cluster, information * resistance.take(seats), clusters)
    merged = sparse.csr_array(
        (cells.count * noise, (cluster, seats)), shape=(clusters, cells.size**2)
    ).tocoo()
    return merged.row, merged.col, merged.data, leverage


def _pair_moments(squares: Floats, fourths: Floats, reach: Floats) -> Floats:
    """Sum v and sum v^2 over clusters of one pair, where v = noise^2 (reach_a - reach_b)^2.

    The powers are multiplied out, which turns a pass over pairs x models into matrix products.
    """
    reach = reach - np.median(reach, axis=1, keepdims=True)  # less to cancel
    second = reach * reach
    total = second @ squares.sum(axis=1) - ((reach @ squares) * reach).sum(axis=1)
    leading = (second * second) @ fourths.sum(axis=1)
    mixed = second * (3 * (second @ fourths) - 4 * reach * (reach @ fourths))
    moments = np.array([total, leading + mixed.sum(axis=1)])
    for model in np.flatnonzero(moments[1] < 1e-9 * leading):  # lost to rounding: add it up plainly
        gaps = np.subtract.outer(reach[model], reach[model]) ** 2
        moments[:, model] = (squares * gaps).sum() / 2, (fourths * gaps**2).sum() / 2
    return moments


def _wide_moments(
    cluster: Integers, a: Integers, b: Integers, noise: Floats, reach: Floats
) -> Floats:
    """The same over clusters of several pairs, in which each model has one good or bad answer."""
    size = len(reach)
    own, other = np.concatenate([a, b]), np.concatenate([b, a])
    keys = np.tile(cluster.astype(np.int64), 2) * size + own
    answers, answer = np.unique(keys, return_inverse=True)
    entries = np.concatenate([noise, noise, -noise, -noise])
    gradients = sparse.csr_array(
        (entries, (np.tile(answer, 2), np.concatenate([own, other]))), shape=(len(answers), size)
    )
    starts = np.flatnonzero(np.diff(answers // size, prepend=-1))
    moments = np.empty((2, size))
    width = max(1, _BLOCK // len(answers))
    for first in range(0, size, width):
        moves = np.asarray(gradients @ reach[first : first + width].T)
        variances = np.add.reduceat(moves * moves, starts) / 2
        moments[:, first : first + width] = variances.sum(axis=0), (variances**2).sum(axis=0)
    return moments
