"""From what is known of a model, its signals, to its human score and the error to expect.

With one signal x, such as a judge's score, the incumbents' human scores y are regressed on it, and
a target at x0 gets the Student-t prediction interval of that regression:

    centre   mean(y) + k b (x0 - mean(x))
    scale^2  s^2 (1 + 1/n + k (x0 - mean(x))^2 / Sxx) + (k b)^2 max(0, v0 - mean(v))

b is the least-squares slope, s^2 the residual variance, and v the sampling variance of a signal, of
which s^2 already holds the incumbents' share. k = max(0, 1 - 1/F) is the empirical Bayes shrinkage
of Zellner's g-prior, and 0 for a negative slope. It is near 1 for a good signal; as the evidence of
skill fades, the prediction turns smoothly into the incumbents' mean and spread.

Each further signal adds one such term for its innovation: the part of it that the signals before it
do not foretell. A blank is an innovation of 0, and what it might have said widens the interval.
Models of one family may share their error, so n and Sxx count families and not models.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from autoeval.rating import TAIL, Floats

MIN_INCUMBENTS = 6

_SKILL_LEVEL = 0.05  # one-sided
_LEAST_NOISE = 0.05  # share of the human scores' own variance below which no fit is believed
_NO_SPREAD = 1e-9


class Signal(NamedTuple):
    """One thing that is known of a model."""

    value: float  # NaN for a blank
    variance: float = 0.0  # from sampling
    prompts: float = np.inf  # the independent ones behind that variance


Row = Sequence[Signal]  # one model's, in the order of the table's columns


@dataclass(frozen=True)
class SignalTable:
    """The incumbents.

    Attributes:
        values: Models by signals, with NaN for a blank.
        variances: Of each value, from sampling.
        covariances: Of each value's sampling error with that of the human score. Where both come
            from the same battles it cancels in the residuals. A target's will not, so it is added.
        human: Each model's human score.
        human_variances: Of those.
        families: A label for each model.
    """

    values: Floats
    variances: Floats
    covariances: Floats
    human: Floats
    human_variances: Floats
    families: Sequence[str]

    def row(self, model: int) -> Row:
        return list(map(Signal, self.values[model].tolist(), self.variances[model].tolist()))

    def without(self, family: str) -> "SignalTable":
        kept = np.array(self.families) != family
        arrays = self.values, self.variances, self.covariances, self.human, self.human_variances
        values, variances, covariances, human, human_variances = (one[kept] for one in arrays)
        others = [label for label in self.families if label != family]
        return SignalTable(values, variances, covariances, human, human_variances, others)


class Estimate(NamedTuple):
    """A Student-t distribution of a human score."""

    centre: float
    scale: float
    freedom: float
    sampling_variance: float = 0.0  # the part of scale^2 that comes from the target's sample
    avoidable_variance: float = 0.0  # the part of that which a larger sample would remove

    @property
    def sampling_share(self) -> float:
        return min(1.0, self.sampling_variance / self.scale**2)

    @property
    def avoidable_share(self) -> float:
        return self.avoidable_variance / self.scale**2

    @property
    def half_width(self) -> float:
        return self.scale * float(stdtrit(self.freedom, 1 - TAIL))

    def widened(self, half_width: float) -> "Estimate":
        """With at least that half-width."""
        return self._replace(scale=self.scale * max(1.0, half_width / self.half_width))


@dataclass(frozen=True)
class Term:
    """One signal's part in a calibrator. Without a slope it has none."""

    mean: float = 0.0
    overlaps: tuple[float, ...] = ()  # its regression on the innovations before it
    slope: float = 0.0  # k b
    leverage: float = 0.0  # k / Sxx
    spread: float = 0.0  # the variance of its innovation
    range: tuple[float, float] = (-np.inf, np.inf)
    sampling_variance: float = 0.0
    correlation: float | None = None
    skilled: bool = False


@dataclass(frozen=True)
class Calibrator:
    """Without a term that has a slope, it is "no judge": the incumbents' mean and spread."""

    families: float  # the independent incumbents, in effect
    human_mean: float
    residual_variance: float
    fitted_slopes: int = 0
    terms: tuple[Term, ...] = ()

    @property
    def informed(self) -> bool:
        """Whether any signal has a say."""
        return any(term.slope for term in self.terms)

    @property
    def skilled(self) -> bool:
        """Whether any signal goes with the human scores beyond chance."""
        return any(term.skilled for term in self.terms)

    def predict(self, row: Row = ()) -> Estimate:
        innovations, gradients = self._innovations(row)
        slopes = np.array([term.slope for term in self.terms])
        learned = self.residual_variance + self.covariance(row, row)
        sampling = avoidable = doubt = 0.0
        for term, signal, weight in zip(self.terms, row, slopes @ gradients, strict=True):
            if np.isnan(signal.value):
                learned += term.slope**2 * term.spread
                continue
            excess = weight**2 * max(0.0, signal.variance - term.sampling_variance)
            sampling += weight**2 * signal.variance
            avoidable += excess
            doubt += excess**2 / signal.prompts
        # Satterthwaite: the parts are measured apart, from incumbents and from prompts.
        doubt += learned**2 / (self.families - 1 - self.fitted_slopes)
        return Estimate(
            centre=float(self.human_mean + slopes @ innovations),
            scale=float(learned + avoidable) ** 0.5,
            freedom=float((learned + avoidable) ** 2 / doubt),
            sampling_variance=float(sampling),
            avoidable_variance=float(avoidable),
        )

    def covariance(self, one: Row, other: Row) -> float:
        """Of the calibrator's own error at two rows. Each model's own residual is not in it."""
        distances = self._innovations(one)[0] * self._innovations(other)[0]
        leverage = np.array([term.leverage for term in self.terms]) @ distances
        return float(self.residual_variance * (1 / self.families + leverage))

    def side_beyond(self, row: Row) -> Literal["above", "below"] | None:
        """Whether a signal is above or below that of every incumbent."""
        for term, signal in zip(self.terms, row, strict=True):
            if signal.value > term.range[1]:
                return "above"
            if signal.value < term.range[0]:
                return "below"
        return None

    def _innovations(self, row: Row) -> tuple[Floats, Floats]:
        """And how each moves with each signal's value."""
        innovations, gradients = np.zeros(len(row)), np.zeros((len(row), len(row)))
        for at, (term, signal) in enumerate(zip(self.terms, row, strict=True)):
            if term.slope and not np.isnan(signal.value):
                overlaps = np.array(term.overlaps)
                innovations[at] = signal.value - term.mean - overlaps @ innovations[:at]
                gradients[at] = np.eye(len(row))[at] - overlaps @ gradients[:at]
        return innovations, gradients


def no_judge(human: Floats, human_variances: Floats, family_size: float = 1.0) -> Calibrator:
    variance = max(human.var(ddof=family_size), _LEAST_NOISE * human_variances.mean())
    return Calibrator(len(human) / family_size, float(human.mean()), float(variance))


def calibrate(table: SignalTable) -> Calibrator:
    """Fits at least MIN_INCUMBENTS models. Signals enter in order: put the most trusted first."""
    size = len(table.human)
    # Kish's mean size of a family. Fewer than two families would leave no spread to measure.
    family_size = min(size / 2, sum(n * n for n in Counter(table.families).values()) / size)
    flat = no_judge(table.human, table.human_variances, family_size)
    residuals, variance, cancelled = table.human - table.human.mean(), flat.residual_variance, 0.0
    innovations, terms, fitted = np.zeros(table.values.shape[::-1]), list[Term](), 0
    for at, column in enumerate(table.values.T):
        known, freedom = ~np.isnan(column), flat.families - fitted - 2
        if known.sum() < min(size, MIN_INCUMBENTS - 1) + fitted or freedom < 1:
            terms.append(Term())
            continue
        mean, overlaps, x = _innovation(column, innovations[:at])
        if min(x @ x, residuals @ residuals) < _NO_SPREAD:
            terms.append(Term())
            continue
        slope = (x @ residuals) / (x @ x)
        left = residuals - slope * x
        noise = max(
            left @ left / (freedom * family_size), _LEAST_NOISE * table.human_variances.mean()
        )
        t_value = slope * np.sqrt(x @ x / family_size / noise)
        shrinkage = 1 - t_value**-2 if t_value > 1 else 0.0
        terms.append(
            Term(
                mean=mean,
                overlaps=overlaps,
                slope=float(shrinkage * slope) if shrinkage else 0.0,
                leverage=float(shrinkage * family_size / (x @ x)),
                spread=float(x @ x / known.sum()),
                range=(float(column[known].min()), float(column[known].max())),
                sampling_variance=float(table.variances[known, at].mean()),
                correlation=float(x @ residuals / np.sqrt((x @ x) * (residuals @ residuals))),
                skilled=bool(stdtr(freedom, -t_value) < _SKILL_LEVEL),
            )
        )
        if shrinkage:
            innovations[at], residuals, variance, fitted = x, left, noise, fitted + 1
            cancelled += 2 * shrinkage * slope * max(table.covariances[known, at].mean(), 0.0)
    return Calibrator(
        flat.families, flat.human_mean, float(variance + cancelled), fitted, tuple(terms)
    )


def held_out(table: SignalTable) -> list[Estimate]:
    """Each model, as the calibrator that is fitted without its family places it."""
    fits = {family: calibrate(table.without(family)) for family in set(table.families)}
    return [fits[family].predict(table.row(at)) for at, family in enumerate(table.families)]


def _innovation(column: Floats, earlier: Floats) -> tuple[float, tuple[float, ...], Floats]:
    """The column's intercept and regression on the earlier innovations, and what they leave."""
    known = ~np.isnan(column)
    values, before = column[known], earlier[:, known].T
    overlaps = np.linalg.lstsq(before - before.mean(axis=0), values - values.mean())[0]
    mean = values.mean() - before.mean(axis=0) @ overlaps
    return float(mean), tuple(overlaps), np.where(known, column - mean - overlaps @ earlier, 0.0)
