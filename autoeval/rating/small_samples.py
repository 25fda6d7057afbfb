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
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from autoeval.rating import TAIL, Floats, Integers, Z, matrices
from autoeval.rating.bradley_terry import Cells, pair_codes, sum_by
from autoeval.rating.matrices import Influence, Matrix, blocks, dots, each_block, pair_matrix

# A cluster with less leverage holds under 1% of the information on any score. Counting each of
# its pairs as a cluster then changes little, and saves a pass over clusters x models.
_SMALL_LEVERAGE = 0.01
_BLOCK = 1 << 17  # numbers held at once, which stay in the cache
_FAR_PAIRS = 1e-5  # as a share of a model's own pairs; the estimate errs by at most 7 times this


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

    def __init__(self, information: Matrix, size: int) -> None:
        # Measured from the well-known models, so that one barely known model widens only itself.
        centre = information.diagonal()[:size]

        def influence(matrix: Matrix) -> Influence:
            return Influence(matrices.inverse(matrices.pinned(matrix, size)), centre)

        has_style = information.shape[0] > size
        with_style = influence(information).variances() if has_style else None
        self.reach = influence(information[:size, :size] if has_style else information)
        self._inflation = 1.0 if with_style is None else with_style / self.reach.variances()
        none = np.zeros(0, int)
        self._squares = self._fourths = pair_matrix(none, none, np.zeros(0), size)
        self._wide = np.zeros((2, size))
        self._is_plain = True  # the squares are the information itself

    def add(self, cells: Cells, p: Floats) -> None:
        variance = (1 - p) * p * cells.weight**2
        self._is_plain &= cells.cluster is None and bool(np.all(cells.weight == 1))
        if cells.cluster is None:
            squares, by_pair = cells.count * variance, cells.pair_matrix
            fourths = squares * variance
        else:
            cluster, a, b, together, leverage = _cluster_pairs(
                cells, cells.cluster, np.sqrt(variance), self.reach.inverse
            )
            wide = ((np.bincount(cluster) > 1) & (leverage > _SMALL_LEVERAGE))[cluster]
            squares = np.where(wide, 0.0, together**2)
            fourths, by_pair = squares**2, partial(pair_matrix, a, b, size=cells.size)
            if wide.any():
                pairs = cluster[wide], a[wide], b[wide], together[wide]
                self._wide += _wide_moments(*pairs, self.reach)
        self._squares = self._squares + by_pair(squares)
        self._fourths = self._fourths + by_pair(fourths)

    def guard(self) -> Guard:
        reach, wide = self.reach, self._wide
        narrow = reach.variances() if self._is_plain else _second_moments(self._squares, reach)
        total = narrow + wide[0]
        effective_votes = np.maximum(
            total**2 / (_fourth_moments(self._fourths, reach) + wide[1]), 1
        )
        # In a wide cluster one side alone may carry a vote's whole noise, not only its half.
        total, ceiling = total * self._inflation, (total + wide[0]) * self._inflation
        return Guard(effective_votes, Z * np.sqrt(total / effective_votes), Z * np.sqrt(ceiling))


def _cluster_pairs(
    cells: Cells, cluster: Integers, noise: Floats, inverse: Floats
) -> tuple[Integers, Integers, Integers, Floats, Floats]:
    """Cluster, models and summed noise of each pair in each cluster; each cluster's leverage."""
    codes, clusters = pair_codes(cells.a, cells.b, cells.size), int(cluster.max()) + 1
    own = inverse.diagonal().copy()
    resistance = own.take(cells.a) + own.take(cells.b) - 2 * inverse.take(codes)
    leverage = sum_by(cluster, cells.count * noise**2 / cells.weight * resistance, clusters)
    merged = sparse.csr_array(
        (cells.count * noise, (cluster, codes)), shape=(clusters, cells.size**2)
    ).tocoo()
    a, b = np.divmod(merged.col, cells.size)
    return merged.row, a, b, merged.data, leverage


def _second_moments(squares: Matrix, reach: Influence) -> Floats:
    """Sum v over clusters of one pair, where v = noise^2 (reach_a - reach_b)^2.

    The power is multiplied out, which turns a pass over pairs x models into matrix products.
    """
    totals, mixed = squares.sum(axis=1), matrices.quadratic_form(squares)

    def moments(models: slice) -> Floats:
        moves = _centred(reach.on(models))
        leading = totals @ (moves * moves)
        return _mended(leading - mixed(moves), leading, squares, moves, 2)

    return each_block(moments, len(totals))


def _fourth_moments(fourths: Matrix, reach: Influence) -> Floats:
    """Sum v^2, in the same way.

    Among many models that are well mixed, nearly all of it is from a model's own pairs. Then the
    others need no products, as (x - y)^4 lies between 0 and 8 (x^4 + y^4).
    """
    totals, mixed = fourths.sum(axis=1), matrices.quadratic_form(fourths)
    whole = matrices.for_products(fourths)

    def moments(models: slice) -> Floats:
        moves = _centred(reach.on(models))
        second = moves * moves
        fourth = second * second
        leading = totals @ fourth
        if len(totals) > matrices.MANY_MODELS:
            rivals = matrices.dense(whole[models]).T
            own = dots(rivals, np.square(np.square(moves - moves[models].diagonal())))
            far = leading - totals[models] * fourth[models].diagonal() - dots(rivals, fourth)
            if (np.abs(far) + 1e-9 * leading < _FAR_PAIRS * own).all():
                return np.asarray(own + far)
        found = leading + 3 * mixed(second) - 4 * dots(second * moves, whole @ moves)
        return _mended(found, leading, fourths, moves, 4)

    return each_block(moments, len(totals))


def _centred(moves: Floats) -> Floats:
    """On about their median, which leaves less to cancel."""
    moves -= np.median(moves[:: 1 + len(moves) // 100], axis=0)
    return moves


def _mended(found: Floats, leading: Floats, pairs: Matrix, moves: Floats, power: int) -> Floats:
    """What was lost to rounding is added up plainly."""
    if len(lost := np.flatnonzero(found < 1e-9 * leading)):
        met = sparse.coo_array(pairs)
        for model in lost:
            gaps = np.square(moves[:, model].take(met.row) - moves[:, model].take(met.col))
            found[model] = met.data @ gaps ** (power // 2) / 2
    return found


def _wide_moments(
    cluster: Integers, a: Integers, b: Integers, noise: Floats, reach: Influence
) -> Floats:
    """Both over clusters of several pairs, in which each model has one good or bad answer."""
    size = len(reach.inverse)
    own, other = np.concatenate([a, b]), np.concatenate([b, a])
    keys = np.tile(cluster.astype(np.int64), 2) * size + own
    answers, answer = np.unique(keys, return_inverse=True)
    entries = np.concatenate([noise, noise, -noise, -noise])
    gradients = sparse.csr_array(
        (entries, (np.tile(answer, 2), np.concatenate([own, other]))), shape=(len(answers), size)
    )
    owners = np.unique(answers // size, return_inverse=True)[1]
    members = sparse.csr_array((np.full(len(answers), 0.5), (owners, np.arange(len(answers)))))
    step = max(1, _BLOCK * members.shape[0] // (len(answers) * min(size, 64)))
    parts = []
    for rows in blocks(members.shape[0], step):
        theirs = slice(members.indptr[rows.start], members.indptr[rows.stop])
        parts.append((members[rows, theirs], gradients[theirs]))

    def moments(models: slice) -> Floats:
        columns = reach.on(models)
        found = np.zeros((2, columns.shape[1]))
        for halves, part in parts:
            moves = np.asarray(part @ columns)
            variances = halves @ np.square(moves, out=moves)
            found += variances.sum(axis=0), dots(variances, variances)
        return found

    return each_block(moments, size)
