"""Several signals as noisy readings of one human score, and the best weighing of them.

Each signal is regressed on the human score y, and read backwards into points: z = y + e. It does
not bias that regression that only the stronger models took some benchmark. The errors e have a
covariance E, fitted through the blanks by EM and pulled toward one error that all signals share.
With y drawn like the incumbents' scores, of variance s^2, weights w on the known readings leave

    s^2 (1 - sum(w))^2 + w' E w

and the weights are those, none negative, that make this least.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from autoeval.rating import Floats, Integers, Mask
from autoeval.rating.line import MIN_INCUMBENTS, Line
from autoeval.rating.signal_table import Row, SignalTable

SKILL = 1.0  # n log of the ratio of held-out squared errors; under 1 blind judge in 20 passes

_PRIOR_MODELS = 15  # the least weight of the shared-error form; it has one model for each signal
_MOST_SHARED = 0.7  # of the best signal's error variance
_EM_ROUNDS = 6
_BENDS = np.linspace(-0.95, 0.95, 20)
_BEND_PRIOR = 0.3  # its standard deviation
_LEAST_ERROR = 1e-3  # of the human scores' variance
_OVER_ROWS = partial(np.sum, axis=-2)


class Curves(NamedTuple):
    """For each column, exp(bend u) of its standard score u, and straight beyond the incumbents.

    A benchmark near its ceiling or its floor moves less than the human score does.
    """

    mean: Floats
    deviation: Floats
    low: Floats
    high: Floats
    bend: Floats

    def __call__(self, values: Floats) -> Floats:
        standard = (values - self.mean) / self.deviation
        inside, bend = np.clip(standard, self.low, self.high), np.where(self.bend, self.bend, 1)
        bent = np.expm1(bend * inside) / bend + np.exp(bend * inside) * (standard - inside)
        return np.asarray(np.where(self.bend, bent, standard))


class Disagreement(NamedTuple):
    deviations: float  # between two signals' readings
    higher: int  # their columns
    lower: int


@dataclass(frozen=True)
class Pool:
    """All arrays are of the `columns` that earned a place, and in points from the human mean."""

    columns: Integers
    curves: Curves
    intercepts: Floats
    slopes: Floats
    squares: Floats  # of the human scores behind each slope, about their mean
    errors: Floats  # E
    sampling_variances: Floats  # the part of its diagonal that is the incumbents' sampling
    covariances: Floats  # of that sampling error with the human score's
    spread: float  # s^2

    def readings(self, values: Floats) -> Floats:
        """From values in all the table's columns."""
        return (self.curves(values[..., self.columns]) - self.intercepts) / self.slopes

    def sampling(self, row: Row) -> tuple[Floats, Floats]:
        """The readings' sampling variances, and how far those exceed the incumbents'."""
        variances = np.array([row[at].variance for at in self.columns])
        variances = variances / (self.curves.deviation * self.slopes) ** 2
        return variances, np.maximum(0.0, variances - self.sampling_variances)

    def weights(self, known: Mask, excess: Floats) -> Floats:
        weights = np.zeros(len(known))
        if known.any():
            total = self.spread + (self.errors + np.diag(excess))[known][:, known]
            found = np.linalg.solve(total, np.full(len(total), self.spread))
            if found.min() < 0:
                root = np.linalg.cholesky(total).T
                found = nnls(root, root @ found)[0]
            weights[known] = found
        return weights

    def variance(self, weights: Floats) -> float:
        left = self.spread * (1 - weights.sum()) ** 2 + weights @ self.errors @ weights
        return float(left + 2 * weights @ self.covariances)

    def disagreement(self, row: Row, floor: float = -np.inf) -> Disagreement | None:
        """Of the two readings that are furthest apart for their errors."""
        readings = np.maximum(floor, self.readings(np.array([signal.value for signal in row])))
        if len(known := readings[~np.isnan(readings)]) < 2:
            return None
        # Far from the incumbents, lines part by the errors of their slopes alone.
        leverage = median(known) ** 2 / self.squares
        own = np.diag(self.errors) * (1 + leverage) + self.sampling(row)[1]
        variances = own[:, None] + own - 2 * self.errors + np.diag(own)
        gaps = (readings[:, None] - readings) / np.sqrt(variances)
        higher, lower = np.unravel_index(np.fmax(gaps, -np.inf).argmax(), gaps.shape)
        return Disagreement(float(gaps[higher, lower]), *self.columns[[higher, lower]].tolist())


def fit_pool(table: SignalTable, first: Line) -> Pool | None:
    """Models weigh as in the first judge's line. None if no signal foretells held-out families."""
    known, y = ~np.isnan(table.values), table.human - first.human_mean
    weight = first.weights(table.human_variances)
    # Squared, as noise in y does not only blur a regression on y: it flattens it.
    weights = known * weight[:, None] ** 2
    highest, lowest = (f.reduce(table.values, axis=0) for f in (np.fmax, np.fmin))
    usable = np.flatnonzero((known.sum(axis=0) >= MIN_INCUMBENTS) & (highest > lowest))
    if not (len(usable) and y.any()):
        return None
    curves = _curves(table.values[:, usable], y, weights[:, usable], table.is_given[usable])
    x = curves(table.values[:, usable])
    intercepts, slopes = _regression(y[:, None], x, weights[:, usable])
    # The more columns a file has, the likelier that one fits by chance.
    bar = SKILL + 2 * np.log(max(1, table.given)) * table.is_given[usable]
    skill = _skill(x, y, weights[:, usable], table.groups)
    if not (earned := (skill > bar) & ((slopes > 0) | table.is_given[usable])).any():
        return None

    columns, intercepts, slopes = usable[earned], intercepts[earned], slopes[earned]
    curves, judged = Curves(*(one[earned] for one in curves)), weight * table.judged
    spread = float(judged @ y**2 / max(1.0, judged.sum() - 1))
    left = (x[:, earned] - intercepts) / slopes - y[:, None]
    errors, behind = _covariance(left, weight, _LEAST_ERROR * spread), weights[:, columns]
    # As the g-prior does for a line: a signal that barely earned its place counts for little.
    errors += np.diag(np.diag(errors) * SKILL / (skill - bar)[earned])
    sampling, shared = (
        np.average(one[:, columns] * weight[:, None], axis=0, weights=behind)
        for one in (table.variances, table.covariances)
    )
    unit = curves.deviation * slopes
    sampling, shared = sampling / unit**2, np.maximum(0.0, shared / unit)
    squares = y**2 @ behind - (y @ behind) ** 2 / behind.sum(axis=0)
    return Pool(columns, curves, intercepts, slopes, squares, errors, sampling, shared, spread)


def _regression(
    x: Floats, y: Floats, weights: Floats, total: Callable[[Floats], Floats] = _OVER_ROWS
) -> tuple[Floats, Floats]:
    """Intercepts and slopes of y on x. Rows are the last axis but one, and a blank weighs 0."""
    size = np.maximum(1e-9, total(weights))
    x, y = np.nan_to_num(x), np.nan_to_num(y)
    weighted = weights * x
    mean_x, mean_y = total(weighted) / size, total(weights * y) / size
    squares = total(weighted * x) - size * mean_x**2
    products = total(weighted * y) - size * mean_x * mean_y
    slopes = np.divide(products, squares, out=np.zeros(squares.shape), where=squares > 1e-9)
    return mean_y - slopes * mean_x, slopes


def _curves(values: Floats, y: Floats, weights: Floats, may_bend: Mask) -> Curves:
    """Each bend is the posterior mean, so a few models leave it near none."""
    mean, deviation = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    standard = (values - mean) / deviation
    low, high = np.nanmin(standard, axis=0), np.nanmax(standard, axis=0)
    tried = np.exp(_BENDS[:, None, None] * standard)
    intercepts, slopes = _regression(tried, y[:, None], np.broadcast_to(weights, tried.shape))
    misses = y[:, None] - intercepts[:, None] - slopes[:, None] * tried
    left = np.nansum(weights * misses**2, axis=1)
    odds = -weights.sum(axis=0) / 2 * np.log(left + 1e-9) - (_BENDS[:, None] / _BEND_PRIOR) ** 2 / 2
    odds = np.exp(odds - odds.max(axis=0))
    return Curves(mean, deviation, low, high, may_bend * (_BENDS @ odds / odds.sum(axis=0)))


def _skill(x: Floats, y: Floats, weights: Floats, groups: Integers) -> Floats:
    """How much better than their mean each column's line foretells held-out families' scores."""

    def of_others(values: Floats) -> Floats:
        own = np.zeros((groups.max() + 1, values.shape[1]))
        np.add.at(own, groups, values)
        return np.asarray(own.sum(axis=0) - own)

    fits = (_regression(one, y[:, None], weights, of_others) for one in (x, np.zeros(x.shape)))
    with_it, without = (
        np.nansum(weights * (y[:, None] - intercepts[groups] - slopes[groups] * x) ** 2, axis=0)
        for intercepts, slopes in fits
    )
    return np.asarray(weights.sum(axis=0) * np.log((without + 1e-9) / (with_it + 1e-9)))


def _covariance(errors: Floats, weight: Floats, least: float) -> Floats:
    """Of columns with blanks, each the residuals of a line, for a model of weight 1."""
    known, size, columns = ~np.isnan(errors), weight.sum(), errors.shape[1]
    counts, eye = weight @ known, np.eye(columns)
    # One root of the weight scales a row's error to such a model's, and the other weighs it.
    errors = np.nan_to_num(errors) * weight[:, None]
    # A line fits its own models better than it will a new one.
    errors *= np.sqrt((counts + 2) / np.maximum(1, counts - 2))
    variances = np.maximum((errors**2).sum(axis=0) / counts, least)
    precisions = (1 - eye) / np.outer(variances, variances)
    pairs = np.sum((weight * known.T) @ known * precisions)
    shared = np.sum(errors.T @ errors * precisions) / pairs if pairs else 0.0
    shared = np.clip(shared, 0, _MOST_SHARED * variances.min())
    prior, firmness = shared + np.diag(variances - shared), max(_PRIOR_MODELS, columns)

    patterns, pattern = np.unique(known, axis=0, return_inverse=True)
    repeats = np.bincount(pattern, weight)
    both, found = patterns[:, :, None] & patterns[:, None, :], prior
    for _ in range(_EM_ROUNDS):
        inverses = np.linalg.inv(np.where(both, found, eye)) * both
        filled = np.einsum("nij,nj->ni", inverses[pattern], errors) @ found
        unknown = size * found - found @ np.tensordot(repeats, inverses, 1) @ found
        found = (filled.T @ filled + unknown + firmness * prior) / (size + firmness)
    return np.asarray(found)
