"""From what is known of a model, its signals, to its human score and the error to expect.

The first judge's `line` is the start, and all there is with one signal. The `pooling` of all
signals then moves the estimate as far as it did better on held-out families, and its errors on
those set the width of the interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from autoeval.rating import Floats, Integers
from autoeval.rating.line import BLANK, Estimate, Line, Side, Signal, mostly_counted, no_judge
from autoeval.rating.pooling import SKILL, Disagreement, Pool, fit_pool
from autoeval.rating.signal_table import Row, SignalTable

MIN_POOLED = 10  # incumbents; fewer cannot show on held-out families what several signals are worth

_MOST_FOLDS = 10
_LEAST_DISAGREEMENT = 3.0  # standard deviations; a few incumbents may all happen to agree


class Combined(NamedTuple):
    """One row's signals as one, and the line for a model that has those signals."""

    line: Line
    signal: Signal
    weights: Floats  # of each signal's reading, in points; the rest is on the incumbents' mean


@dataclass(frozen=True, eq=False)
class Calibrator:
    table: SignalTable
    line: Line  # of the first judge
    noise: Line  # whose freedom and kinship are those of the pooled errors
    pool: Pool | None = None
    share: float = 0.0  # of the way from the line's estimate to the pool's
    unforeseen: float = 0.0  # the variance of its held-out errors that the pool did not expect
    usual_disagreement: float = np.inf  # the most of any held-out incumbent

    @property
    def informed(self) -> bool:
        """Whether any signal has a say."""
        return bool(self.line.slope or self.share)

    @cached_property
    def weights(self) -> Floats:
        """Of the judged incumbents: 1, or less for one whose human score is poorly known."""
        return self.line.weights(self.table.human_variances[self.table.judged])

    def earned(self, column: int) -> bool:
        """Whether a signal can have any weight."""
        pooled = self.pool is not None and self.share > 0 and column in self.pool.columns
        return pooled or (column == 0 and self.line.slope > 0)

    def predict(self, row: Row, family: str = "") -> Estimate:
        estimate = self.as_one(row, family)
        if not (odd := self.disagreement(row)):
            return estimate
        # Either signal may be the one that is right.
        wider = estimate._replace(scale=estimate.scale * odd.deviations / self.usual_disagreement)
        said = [one.centre for at in odd[1:] if (one := self.alone(row, at))]
        return wider.holding(min(said), max(said))

    def as_one(self, row: Row, family: str = "") -> Estimate:
        """As if its signals agreed."""
        line, signal, _ = self.combined(row)
        return line.predict(signal, family)

    def combined(self, row: Row) -> Combined:
        first, pool, weights = self.line, self.pool, np.zeros(len(row))
        if not np.isnan(row[0].value):
            weights[0] = first.explained / (first.explained + first.residual_variance)
        if pool is None or not self.share:
            return Combined(first, row[0], weights)
        readings = pool.readings(np.array([signal.value for signal in row]))
        sampling, excess = pool.sampling(row)
        own = pool.weights(~np.isnan(readings), excess)
        lead = self.share * own @ np.nan_to_num(readings)
        lead += (1 - self.share) * (first.centre(row[0].value) - first.human_mean)
        alone = first.residual_variance if weights[0] else pool.spread
        variance = pool.variance(own)
        variance += (1 - self.share) ** 2 * max(0.0, alone - variance) + self.unforeseen

        weights *= 1 - self.share
        weights[pool.columns] += self.share * own
        # Signals from the same prompts are taken to err together.
        sampled, avoidable = (
            float(weights[pool.columns] @ v**0.5) ** 2 for v in (sampling, excess)
        )
        explained = max(0.0, pool.spread - variance)
        line = replace(
            self.noise,
            residual_variance=variance,
            mean=0.0,
            slope=1.0,
            leverage=1 / (self.noise.independent * explained) if explained else 0.0,
            sampling_variance=sampled - avoidable,
            explained=explained,
        )
        return Combined(line, Signal(float(lead), sampled, row[0].prompts), weights)

    def alone(self, row: Row, column: int, family: str = "") -> Estimate | None:
        """What one signal would say. None for a blank, or a further signal without skill."""
        if column == 0:
            return self.line.predict(row[0], family)
        if self.pool is None or column not in self.pool.columns or np.isnan(row[column].value):
            return None
        at: int = self.pool.columns.tolist().index(column)
        reading = self.pool.readings(np.array([signal.value for signal in row]))[at]
        line = replace(self._lines[at], sampling_variance=self.pool.sampling_variances[at])
        signal = Signal(reading, self.pool.sampling(row)[0][at], row[column].prompts)
        return line.predict(signal, family)

    def without(self, row: Row, column: int, family: str = "") -> Estimate:
        return self.as_one(_blanked(row, {column}), family)

    def disagreement(self, row: Row, floor: float = -np.inf) -> Disagreement | None:
        """If two of the row's signals are further apart than any incumbent's were."""
        found = self.pool and self.pool.disagreement(row, floor)
        return found if found and found.deviations > self.usual_disagreement else None

    def contradiction(self, row: Row) -> Disagreement | None:
        """Unless they only differ on how far below every incumbent it is, as signals bottom out."""
        floor = self.line.weakest - self.line.human_mean
        return self.disagreement(row, floor) and self.disagreement(row)

    def covariance(self, one: Row, other: Row, families: Sequence[str] = ()) -> float:
        """Of its errors about models at two rows, but for the variance of their own residuals."""
        (first, a, _), (second, b, _) = self.combined(one), self.combined(other)
        return min(line.covariance(a.value, b.value, families) for line in (first, second))

    def side_beyond(self, row: Row) -> Side | None:
        """Whether the first judge, or all signals together, put it beyond every incumbent."""
        line, signal, _ = self.combined(row)
        return self.line.side_beyond(row[0].value) or line.side_beyond(signal.value)

    @cached_property
    def held_out(self) -> list[Estimate]:
        """Each incumbent, as placed by a line and a pool that were fitted without its family."""
        return [self._like(fit).as_one(row) for row, fit in self._folds]

    @cached_property
    def skilled(self) -> bool:
        """Whether the signals beat "no judge" on held-out families, by more than chance."""
        return self._skilled_alone or self._skilled_together(self.held_out)

    def skilled_with(self, row: Row) -> bool:
        """Whether they still do without the signals that are blank in this row."""
        blank = {at for at, signal in enumerate(row) if np.isnan(signal.value)}
        if self._skilled_alone or not blank:
            return self.skilled
        estimates = [self._like(fit).as_one(_blanked(own, blank)) for own, fit in self._folds]
        return self._skilled_together(estimates)

    @cached_property
    def _skilled_alone(self) -> bool:
        centres = [fit.line.centre(row[0].value) for row, fit in self._folds]
        return bool(self.line.slope) and self._skill(centres) > SKILL

    def _skilled_together(self, estimates: list[Estimate]) -> bool:
        """The more signals, the likelier that one fits by chance."""
        chance = 2 * np.log(self.table.values.shape[1])
        return bool(self.share and self._skill([one.centre for one in estimates]) > SKILL + chance)

    def _skill(self, centres: list[float]) -> float:
        human = self.table.human[self.table.judged]
        means = [fit.line.human_mean for _, fit in self._folds]
        with_signals, without = (human - [centres, means]) ** 2 @ self.weights + 1e-9
        return float(self.weights.sum() * np.log(without / with_signals))

    @cached_property
    def _folds(self) -> list[tuple[Row, "Calibrator"]]:
        return _held_out_fits(self.table, pooled=bool(self.share))

    @cached_property
    def _lines(self) -> list[Line]:
        assert self.pool
        readings = self.pool.readings(self.table.values).T
        exact = replace(self.table, covariances=np.zeros(self.table.values.shape))
        return list(map(exact.line, self.pool.columns, readings))

    def _like(self, fit: "Calibrator") -> "Calibrator":
        return replace(fit, share=self.share, unforeseen=self.unforeseen)


def calibrate(table: SignalTable) -> Calibrator:
    """Fits at least MIN_INCUMBENTS models."""
    judged = table.only(table.judged)
    size, columns = judged.values.shape
    fit = _fit(table, pooled=columns > 1 and size >= MIN_POOLED)
    if fit.pool is None or fit.pool.columns.tolist() == [0]:
        return replace(fit, pool=None)
    folds = _held_out_fits(table, pooled=True)

    def placed(share: float) -> Floats:
        """The held-out centres and scales."""
        estimates = (replace(one, share=share).as_one(row) for row, one in folds)
        return np.array([estimate[:2] for estimate in estimates]).T

    by_line = np.array([one.line.centre(row[0].value) for row, one in folds])
    moves = placed(1)[0] - by_line
    pull = fit.weights * moves
    share = float(np.clip(pull @ (judged.human - by_line) / max(pull @ moves, 1e-9), 0, 1))
    apart = (one.pool and one.pool.disagreement(row) for row, one in folds)
    usual = max([_LEAST_DISAGREEMENT, *(one.deviations for one in apart if one)])
    fit = replace(fit, share=share, usual_disagreement=usual)
    if not share:
        return fit
    centres, scales = placed(share)
    errors = (judged.human - centres) * np.sqrt(fit.weights)
    # The factor that the variance of a fit's own coefficients will add again.
    excess = np.average(errors**2 - scales**2, weights=fit.weights)
    unforeseen = max(0.0, float(excess)) / (1 + 2 / fit.line.independent)
    counted = compress(folds, mostly_counted(fit.weights))
    leads = [fit.combined(row).signal.value for row, _ in counted]
    noise = no_judge(errors, judged.human_variances, judged.families, table.well_known)
    noise = replace(
        noise,
        freedom=max(1.0, noise.freedom - 2),
        human_mean=fit.line.human_mean,
        weakest=fit.line.weakest,
        range=(min(leads), max(leads)),
    )
    fit = replace(fit, noise=noise, unforeseen=unforeseen)
    vars(fit)["_folds"] = folds
    return fit


def _blanked(row: Row, columns: set[int]) -> Row:
    return [BLANK if at in columns else signal for at, signal in enumerate(row)]


def _fit(table: SignalTable, *, pooled: bool) -> Calibrator:
    line = table.line(0)
    return Calibrator(table, line, line, fit_pool(table, line) if pooled else None)


def _held_out_fits(table: SignalTable, *, pooled: bool) -> list[tuple[Row, Calibrator]]:
    """Each judged model's row, and a fit without its family."""
    folds, judged = _dealt(table) if pooled else table.groups, np.flatnonzero(table.judged)

    def without(fold: int) -> Calibrator:
        fit = _fit(table.only(folds != fold), pooled=pooled)
        # It only places strangers, so thousands of folds need not each keep the others' rows.
        line = replace(fit.line, kin={})
        return Calibrator(table, line, line, fit.pool)

    fits = {fold: without(fold) for fold in set(folds[judged])}
    return [(table.row(int(at)), fits[folds[at]]) for at in judged]


def _dealt(table: SignalTable) -> Integers:
    """Whole groups into a few folds of about one size, the largest first."""
    members = np.bincount(table.groups, table.judged)
    folds, sizes = np.zeros(len(members), np.int64), np.zeros(_MOST_FOLDS)
    for group in np.argsort(-members, kind="stable"):
        folds[group] = sizes.argmin()
        sizes[folds[group]] += members[group]
    return np.where(members[table.groups], folds[table.groups], _MOST_FOLDS)
