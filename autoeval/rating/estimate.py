"""Strengths and intervals for models that all have a finite estimate."""

from dataclasses import dataclass, replace

import numpy as np

from autoeval.errors import RunError
from autoeval.rating import TAIL, Floats, Mask, Z, matrices
from autoeval.rating.bradley_terry import Cells, Votes, fit, pair_codes, row_cells
from autoeval.rating.intervals import (
    bootstrap,
    gradient_covariance,
    independent_parts,
    sandwich_variances,
)
from autoeval.rating.small_samples import Noise
from data_schemas.board import RatingSettings

# Arena's constants. The ridge and the penalty apply under `arena_exact` only.
_MIN_PAIR_COUNT = 50
_RIDGE = 1e-5
_STYLE_PENALTY = 1.0


@dataclass(frozen=True)
class StyleEffect:
    """logit = coefficients . (gaps - centre) / scale"""

    coefficients: Floats
    centre: Floats
    scale: Floats
    fitted: Mask  # False where the votes cannot measure the feature; its coefficient is then 0

    def logits(self, gaps: Floats) -> Floats:
        return (gaps - self.centre) / self.scale @ self.coefficients


@dataclass(frozen=True)
class Estimate:
    """In logits, around a mean of 0."""

    strengths: Floats
    below: Floats  # the distance to each bound
    above: Floats
    variances: Floats
    effective_votes: Floats
    too_narrow: Mask  # only under `arena_exact`, whose intervals are not widened
    style: StyleEffect | None


def estimate(votes: Votes, pairs: Cells, settings: RatingSettings) -> Estimate:
    """`pairs` are the totals of `votes`, whose style and clusters are used if they are there."""
    size, exact = pairs.size, settings.arena_exact
    total = float(pairs.count.sum())
    by_row = votes.style is not None or votes.cluster is not None
    rows = row_cells(votes) if by_row or settings.ci == "bootstrap" else pairs
    ridge = _RIDGE * total
    if settings.reweight or (exact and votes.style is not None):
        weights = 1 / np.maximum(pairs.count, _MIN_PAIR_COUNT)
        if votes.style is None:
            ridge = _RIDGE
        else:
            weights *= total / (pairs.count @ weights)
        met, seated = (pair_codes(one.a, one.b, size) for one in (pairs, rows.seats))
        by_seats = weights.take(np.searchsorted(met, seated), mode="clip")
        pairs, rows = replace(pairs, weight=weights), replace(rows, weight=by_seats[rows.seats.of])

    parameters, style = fit(pairs), None
    penalty = _STYLE_PENALTY * total if exact else 0.0
    if votes.style is not None:
        rows, parameters, style = _fit_style(rows, votes.style, parameters, penalty, centred=exact)
    strengths = parameters[:size]

    cells = pairs if style is None else rows
    p = cells.chances(parameters)
    information = cells.outer_total((1 - p) * p * cells.mass)
    penalties = np.where(np.arange(len(parameters)) < size, 0.0, penalty)
    noise, covariance = Noise(matrices.plus_diagonal(information, penalties), size), 0 * information
    for part in independent_parts(rows if by_row else pairs):
        chances = p if part is cells else part.chances(parameters)
        noise.add(part, chances)
        if settings.ci == "sandwich":
            covariance = covariance + gradient_covariance(part, chances)
    limits = noise.guard()
    inverse = None if exact or style else noise.reach.inverse
    del noise  # one inverse at a time

    if settings.ci == "bootstrap":
        draws = bootstrap(
            rows, parameters, penalty, settings.bootstrap_rounds, settings.seed, multinomial=exact
        )
        low, high = np.quantile(draws, [TAIL, 1 - TAIL], axis=0)
        widths = np.maximum([strengths - low, high - strengths, Z * draws.std(axis=0)], 0)
    elif exact:
        pull = np.zeros(len(parameters))
        pull[size:] = _STYLE_PENALTY * parameters[size:]
        ridged = matrices.inverse(matrices.plus_diagonal(information, np.full(len(pull), ridge)))
        variances = sandwich_variances(lambda models: ridged[:, models].copy(), covariance, size)
        widths = _widths(variances - (ridged[:size] @ pull) ** 2)
    else:
        if inverse is None:
            inverse = matrices.inverse(matrices.pinned(information, size))
        influence = matrices.Influence(inverse, np.ones(size))
        widths = _widths(sandwich_variances(influence.on, covariance, size))

    below, above, symmetric = widths if exact else limits.widen(widths)
    variances, too_narrow = (symmetric / Z) ** 2, np.minimum(below, above) < limits.floor
    return Estimate(strengths, below, above, variances, limits.effective_votes, too_narrow, style)


def _widths(variances: Floats) -> Floats:
    return np.tile(Z * np.sqrt(np.maximum(variances, 0)), (3, 1))


def _fit_style(
    rows: Cells, gaps: Floats, strengths: Floats, penalty: float, centred: bool
) -> tuple[Cells, Floats, StyleEffect]:
    """Adds the features that the votes can measure. Centring them makes the seats matter."""
    shares = rows.count / rows.count.sum()
    centre = shares @ gaps if centred else np.zeros(gaps.shape[1])
    features = np.subtract(gaps.T, centre[:, None], order="C")
    scale = np.sqrt(np.einsum("fr,fr,r->f", features, features, shares))
    varies = scale > 1e-9  # centring a constant leaves rounding error, not 0
    scale[~varies] = 1
    features *= 1 / scale[:, None]

    def attempt(used: Mask) -> tuple[Cells, Floats] | None:
        cells = replace(rows, features=features if used.all() else features[used])
        try:
            return cells, fit(cells, np.concatenate([strengths, np.zeros(used.sum())]), penalty)
        except RunError:
            return None

    fitted, best = varies, attempt(varies)
    if best is None:
        # A feature repeats the others or the models' identity, or predicts its votes perfectly.
        fitted, best = np.zeros_like(varies), (rows, strengths)
        for index in np.flatnonzero(varies):
            more = fitted | (np.arange(len(varies)) == index)
            if (found := attempt(more)) is not None:
                fitted, best = more, found
    cells, parameters = best
    coefficients = np.zeros(len(fitted))
    coefficients[fitted] = parameters[rows.size :]
    effect = StyleEffect(coefficients, centre, scale, fitted)
    return cells, parameters, effect
