"""The Bradley-Terry model, P(a wins) = sigmoid(strength_a - strength_b + style effect)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from autoeval.errors import InputError
from autoeval.rating import Floats, Integers, Mask, matrices
from autoeval.rating.matrices import Matrix, blocks

NO_CLUSTER = -1

_CACHED_ROWS = 1 << 14
_MAX_STEPS = 100
_LAST_STEP = 1e-6  # in logits; the error left is under this times `_STALE`
_STALE = 0.03  # until a logit has moved this far, the curvature is too close to need remaking
_LARGEST_LOGIT = 700  # e to this power is still a float


@dataclass(frozen=True)
class Votes:
    """One entry a row. A row stands for `count` equal votes."""

    models: tuple[str, ...]
    a: Integers  # indices into `models`
    b: Integers
    p_a: Floats  # 1 or 0 for a win, 0.5 for a tie, or a soft vote
    count: Integers | Floats
    cluster: Integers | None = None  # votes with one code are dependent; NO_CLUSTER stands alone
    style: Floats | None = None  # rows x features: (count_a - count_b) / (count_a + count_b)

    def take(self, rows: Mask | Integers) -> "Votes":
        """Some of the rows, with the same list of models."""
        return Votes(
            self.models,
            self.a[rows],
            self.b[rows],
            self.p_a[rows],
            self.count[rows],
            None if self.cluster is None else self.cluster[rows],
            None if self.style is None else self.style[rows],
        )

    def among(self, kept: Mask) -> "Votes":
        """The votes between the kept models, as if the others had never been listed."""
        if kept.all():
            return self
        votes = self.take(kept[self.a] & kept[self.b])
        index = np.cumsum(kept) - 1
        models = tuple(model for model, keep in zip(self.models, kept, strict=True) if keep)
        return replace(votes, models=models, a=index[votes.a], b=index[votes.b])

    def per_model(self) -> Floats:
        """How many votes each model took part in."""
        size = len(self.models)
        return sum_by(self.a, self.count, size) + sum_by(self.b, self.count, size)

    def check(self) -> None:
        if len(self.a) == 0:
            raise InputError("There are no votes to rate. Give votes between two or more models.")
        if not (self.p_a.min() >= 0 and self.p_a.max() <= 1):
            found = self.p_a[~((self.p_a >= 0) & (self.p_a <= 1))][0]
            raise InputError(f"A vote is P(A wins), from 0 to 1, but one is {found}.")
        if not self.count.min() > 0:
            raise InputError(f"A row's count must be positive, but one is {self.count.min()}.")
        if (same := self.a == self.b).any():
            model = self.models[self.a[same][0]]
            raise InputError(f"{model!r} meets itself in a vote. Leave such votes out.")


class Seats(NamedTuple):
    """Seatings of two models, and the one `of` each row: a single look-up serves both seats."""

    a: Integers
    b: Integers
    of: Integers

    @staticmethod
    def listed(a: Integers, b: Integers, size: int) -> "Seats":
        """All that there can be, or the rows' own, whichever are fewer."""
        if size**2 > len(a):
            return Seats(a, b, np.arange(len(a)))
        return Seats(*np.divmod(np.arange(size**2), size), seat_codes(a, b, size))


@dataclass(frozen=True)
class Cells:
    """Groups of votes that the model cannot tell apart. Parameters are strengths, then style."""

    size: int  # models
    a: Integers
    b: Integers
    count: Floats
    p_a: Floats  # the mean vote
    features: Floats  # features x cells
    spread: Floats | float = 0.0  # the variance of the votes around their mean
    weight: Floats | float = 1.0  # of each vote
    cluster: Integers | None = None

    @cached_property
    def seats(self) -> Seats:
        return Seats.listed(self.a, self.b, self.size)

    @property
    def mass(self) -> Floats:
        return self.count if np.all(self.weight == 1) else self.count * self.weight

    def take(self, rows: Integers) -> "Cells":
        return Cells(
            self.size,
            self.a[rows],
            self.b[rows],
            self.count[rows],
            self.p_a[rows],
            self.features[:, rows],
            np.broadcast_to(self.spread, len(self.a))[rows],
            np.broadcast_to(self.weight, len(self.a))[rows],
            None if self.cluster is None else self.cluster[rows],
        )

    def blocks(self) -> Iterator[slice]:
        """With style there is a cell for each of millions of votes. A block stays in the cache."""
        return blocks(len(self.a), _CACHED_ROWS)

    def logits(self, parameters: Floats) -> Iterator[tuple[slice, Floats]]:
        strengths, style = parameters[: self.size], parameters[self.size :]
        gaps = strengths.take(self.seats.a) - strengths.take(self.seats.b)
        for rows in self.blocks():
            logits = gaps.take(self.seats.of[rows])
            if style.any():
                logits += style @ self.features[:, rows]
            yield rows, logits

    def largest_change(self, step: Floats) -> float:
        """Of any logit. Where it is small, a bound on it does as well, and saves a pass."""
        if len(self.features):
            bound = float(np.ptp(step[: self.size]) + np.abs(step[self.size :]) @ self._extremes)
            if bound < _STALE:
                return bound
        return float(np.max([np.abs(change).max() for _, change in self.logits(step)]))

    @cached_property
    def _extremes(self) -> Floats:
        return np.asarray(np.maximum(self.features.max(axis=1), -self.features.min(axis=1)))

    def chances(self, parameters: Floats) -> Floats:
        """P(a wins) in each cell."""
        p = np.empty(len(self.a))
        for rows, logits in self.logits(parameters):
            p[rows] = _both_chances(logits)[0]
        return p

    def outer_total(self, values: Floats) -> Matrix:
        """Sum of value * x x' over cells, x being (+1 for a, -1 for b, the features)."""
        outer = _OuterTotal(self)
        for rows in self.blocks():
            outer.add(rows, values[rows])
        return outer.matrix()

    def pair_matrix(self, values: Floats) -> Matrix:
        a, b, of = self.seats
        return matrices.pair_matrix(a, b, sum_by(of, values, len(a)), self.size)

    def by_pair(self, values: Floats) -> Floats:
        return matrices.dense(self.pair_matrix(values))

    def by_model(self, values: Floats) -> Floats:
        return sum_by(self.a, values, self.size) + sum_by(self.b, values, self.size)

    def net(self, by_seats: Floats) -> Floats:
        """Each model's total in seat A, less that in seat B."""
        a, b, _ = self.seats
        return sum_by(a, by_seats, self.size) - sum_by(b, by_seats, self.size)


class _OuterTotal:
    def __init__(self, cells: Cells) -> None:
        self._cells, features = cells, len(cells.features)
        self._by_seats = np.zeros((1 + features, len(cells.seats.a)))
        self._products = np.zeros((features, features))

    def add(self, rows: slice, values: Floats) -> None:
        seats, features = self._cells.seats.of[rows], self._cells.features[:, rows]
        weighted = features * values
        for totals, terms in zip(self._by_seats, (values, *weighted), strict=True):
            np.add.at(totals, seats, terms)
        self._products += weighted @ features.T

    def matrix(self) -> Matrix:
        cells, (plain, *mixed) = self._cells, self._by_seats
        pairs = matrices.pair_matrix(cells.seats.a, cells.seats.b, plain, cells.size)
        border = np.array([cells.net(totals) for totals in mixed])
        return matrices.bordered(matrices.laplacian(pairs), border, self._products)


def sum_by(index: Integers, values: Floats | Integers, size: int) -> Floats:
    return np.asarray(np.bincount(index, values, size), dtype=np.float64)


def seat_codes(a: Integers, b: Integers, size: int) -> Integers:
    seats = np.multiply(a, size, dtype=np.intp)
    seats += b
    return seats


def pair_codes(a: Integers, b: Integers, size: int) -> Integers:
    """The same in either seat order."""
    return seat_codes(np.minimum(a, b), np.maximum(a, b), size)


def row_cells(votes: Votes) -> Cells:
    """A cell for each row, for when style or clusters tell a pair's votes apart."""
    return Cells(
        len(votes.models),
        votes.a,
        votes.b,
        votes.count.astype(np.float64, copy=False),
        votes.p_a,
        np.empty((0, len(votes.a))),
        cluster=votes.cluster,
    )


def pair_cells(votes: Votes) -> Cells:
    """A cell for each two models that met, by `pair_codes`: all that a fit without style needs."""
    size = len(votes.models)
    seats = Seats.listed(votes.a, votes.b, size)
    counts, wins, softness = totals = np.zeros((3, len(seats.a)))
    for rows in blocks(len(votes.a), _CACHED_ROWS):
        values, p_a = votes.count[rows].astype(np.float64), votes.p_a[rows]
        np.add.at(counts, seats.of[rows], values)
        values *= p_a
        np.add.at(wins, seats.of[rows], values)
        values *= 1 - p_a
        np.add.at(softness, seats.of[rows], values)
    np.subtract(counts, wins, out=wins, where=seats.a > seats.b)

    met = counts > 0
    codes, pair = np.unique(pair_codes(seats.a[met], seats.b[met], size), return_inverse=True)
    count, won, soft = (sum_by(pair, values[met], len(codes)) for values in totals)
    p_a = won / count
    spread = np.maximum(p_a * (1 - p_a) - soft / count, 0)
    a, b = np.divmod(codes.astype(np.int32), size)
    return Cells(size, a, b, count, p_a, np.empty((0, len(a))), spread)


def fit(
    cells: Cells, start: Floats | None = None, penalty: float = 0.0, offset: Floats | None = None
) -> Floats:
    """Minimises weighted log loss + penalty / 2 * |style|^2 by Newton's method, or raises.

    The strengths come back with mean 0. `offset` is added to each cell's logit.
    """
    size = cells.size
    parameters = np.zeros(size + len(cells.features)) if start is None else start.copy()
    penalties = np.where(np.arange(len(parameters)) < size, 0.0, penalty)
    mass, moved = cells.mass, math.inf
    # Only an exact solver tells a feature that cannot be measured.
    solver = matrices.exact_solver if len(cells.features) else matrices.quick_solver
    for _ in range(_MAX_STEPS):
        information = _OuterTotal(cells) if moved > _STALE else None
        by_seats, by_feature = np.zeros(len(cells.seats.a)), np.zeros(len(cells.features))
        for rows, logits in cells.logits(parameters):
            if offset is not None:
                logits += offset[rows]
            p, q = _both_chances(logits)
            if information:
                information.add(rows, mass[rows] * p * q)
            excess = np.multiply(q, cells.p_a[rows], out=q)
            excess -= np.multiply(p, 1 - cells.p_a[rows], out=p)
            excess *= mass[rows]
            np.add.at(by_seats, cells.seats.of[rows], excess)
            by_feature += cells.features[:, rows] @ excess
        if information:
            curvature = matrices.plus_diagonal(information.matrix(), penalties)
            solve, moved = solver(matrices.pinned(curvature, size)), 0.0
        gradient = np.concatenate([cells.net(by_seats), by_feature])
        step = solve(gradient - penalties * parameters)
        largest = cells.largest_change(step)
        # Curvature changes by at most e^largest along the step, so this share of it always
        # lowers the loss and no line search is needed.
        share = 1.0 if largest <= 1 else max(1.0, math.log1p(largest)) / largest
        parameters += share * step
        moved += largest
        if largest < _LAST_STEP:
            parameters[:size] -= parameters[:size].mean()
            return parameters
    raise matrices.no_convergence()


def _both_chances(logits: Floats) -> tuple[Floats, Floats]:
    """p and 1 - p. Subtracting would give 0 for a runaway estimate, and make it look converged."""
    q = np.negative(logits)
    np.exp(np.minimum(q, _LARGEST_LOGIT, out=q), out=q)
    p = q + 1
    np.reciprocal(p, out=p)
    q *= p
    return p, q
