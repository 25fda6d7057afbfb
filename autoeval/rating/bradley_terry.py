"""The Bradley-Terry model, P(a wins) = sigmoid(strength_a - strength_b + style effect)."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit

from autoeval.errors import InputError, RunError

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

POINTS_PER_LOGIT = 400 / math.log(10)
MEAN_SCORE = 1000.0
TAIL = 0.025  # on each side of a 95% interval
NO_CLUSTER = -1

_MAX_STEPS = 100
_LAST_STEP = 1e-6  # in logits; the error left after a Newton step is about its square
_SMALLEST_PIVOT = 1e-11  # as a share of the diagonal; below it, rounding decides the answer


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

    def logits(self, parameters: Floats) -> Floats:
        logits = parameters[self.a] - parameters[self.b]
        if len(self.features):
            logits += parameters[self.size :] @ self.features
        return logits

    def total(self, values: Floats) -> Floats:
        """Sum of value * x over cells, x being (+1 for a, -1 for b, the features)."""
        return np.concatenate([self._by_model(values), self.features @ values])

    def outer_total(self, values: Floats) -> Floats:
        """Sum of value * x x' over cells."""
        size = self.size
        matrix = np.zeros((size + len(self.features),) * 2)
        pairs = self.by_pair(values)
        matrix[:size, :size] = np.diag(pairs.sum(axis=1)) - pairs
        for index, feature in enumerate(self.features, start=size):
            matrix[index] = matrix[:, index] = self.total(values * feature)
        return matrix

    def by_pair(self, values: Floats) -> Floats:
        """Totals for each two models, in either seat order."""
        totals = sum_by_seats(self.a, self.b, values, self.size)
        return totals + totals.T

    def _by_model(self, values: Floats) -> Floats:
        return sum_by(self.a, values, self.size) - sum_by(self.b, values, self.size)


def sum_by(index: Integers, values: Floats | Integers, size: int) -> Floats:
    return np.asarray(np.bincount(index, values, size), dtype=np.float64)


def sum_by_seats(a: Integers, b: Integers, values: Floats | Integers, size: int) -> Floats:
    return sum_by(a.astype(np.intp, copy=False) * size + b, values, size**2).reshape(size, size)


def row_cells(votes: Votes) -> Cells:
    """A cell for each row, for when style or clusters tell a pair's votes apart."""
    return Cells(
        len(votes.models),
        votes.a.astype(np.intp, copy=False),
        votes.b.astype(np.intp, copy=False),
        votes.count.astype(np.float64, copy=False),
        votes.p_a,
        np.empty((0, len(votes.a))),
        cluster=votes.cluster,
    )


def pair_cells(votes: Votes) -> Cells:
    """A cell for each two models that met: all that a fit without style needs."""
    size = len(votes.models)
    seats = votes.a.astype(np.intp) * size + votes.b
    values = votes.count.astype(np.float64)
    counts = sum_by(seats, values, size**2).reshape(size, size)
    values *= votes.p_a
    wins = sum_by(seats, values, size**2).reshape(size, size)
    values *= 1 - votes.p_a
    softness = sum_by(seats, values, size**2).reshape(size, size)

    a, b = np.nonzero(np.triu(counts + counts.T))
    count = counts[a, b] + counts[b, a]
    p_a = (wins[a, b] + (counts[b, a] - wins[b, a])) / count
    spread = np.maximum(p_a * (1 - p_a) - (softness[a, b] + softness[b, a]) / count, 0)
    return Cells(size, a, b, count, p_a, np.empty((0, len(a))), spread)


def fit(
    cells: Cells, start: Floats | None = None, penalty: float = 0.0, offset: Floats | float = 0.0
) -> Floats:
    """Minimises weighted log loss + penalty / 2 * |style|^2 by Newton's method, or raises.

    The strengths come back with mean 0. `offset` is added to each cell's logit.
    """
    size = cells.size
    parameters = np.zeros(size + len(cells.features)) if start is None else start.copy()
    penalties = np.where(np.arange(len(parameters)) < size, 0.0, penalty)
    mass = cells.count * cells.weight
    wins, losses = mass * cells.p_a, mass * (1 - cells.p_a)
    logits = cells.logits(parameters) + offset
    for _ in range(_MAX_STEPS):
        # 1 - p would round to 0 for a runaway estimate, and make it look converged.
        p, q = expit(logits), expit(-logits)
        gradient = cells.total(wins * q - losses * p) - penalties * parameters
        step = solve(cells.outer_total(mass * p * q) + np.diag(penalties), gradient, size)
        change = cells.logits(step)
        largest = float(np.abs(change).max())
        # Curvature changes by at most e^largest along the step, so this share of it always
        # lowers the loss and no line search is needed.
        share = 1.0 if largest <= 1 else max(1.0, math.log1p(largest)) / largest
        parameters += share * step
        logits += share * change
        if largest < _LAST_STEP:
            parameters[:size] -= parameters[:size].mean()
            return parameters
    raise _no_convergence()


def solve(information: Floats, right: Floats, size: int) -> Floats:
    """Solves with a matrix that is blind to a common shift of its first `size` parameters.

    The best measured model is held still, which keeps a barely measured one accurate.
    """
    pinned = information.copy()
    held = np.argmax(pinned.diagonal()[:size])
    pinned[held, held] *= 2
    try:
        factor = cho_factor(pinned, check_finite=False)
    except np.linalg.LinAlgError:
        raise _no_convergence() from None
    if not (factor[0].diagonal() ** 2 > _SMALLEST_PIVOT * pinned.diagonal()).all():
        raise _no_convergence()
    return np.asarray(cho_solve(factor, right, check_finite=False), dtype=np.float64)


def influence(information: Floats, centre: Floats) -> Floats:
    """Models x parameters: how a change in the gradient moves each model from the centre.

    `centre` weighs the models. With equal weights this acts as the pseudo-inverse does.
    """
    size = len(centre)
    contrasts = np.eye(len(information), size)
    contrasts[:size] -= centre[:, None] / centre.sum()
    return solve(information, contrasts, size).T


def _no_convergence() -> RunError:
    return RunError(
        "The scores did not converge: some models are tied to the rest only by votes that are "
        "almost exactly 0 or 1. Add votes against closer opponents, or leave those models out."
    )
