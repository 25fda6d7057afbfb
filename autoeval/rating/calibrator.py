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

Relatives count for less than strangers: see `kinship`. What a target shares with relatives among
the incumbents cancels in its error.

The regression pulls an estimate toward the mean, which is right for a model that is drawn like the
incumbents. Releases get better, so near and above the top the upper bound gives back that pull,
as far as the t quantile and the leverage have not already widened it. The lower bound does the
same where the estimate would, without the pull, be near or below the weakest incumbent.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from autoeval.rating import TAIL, Floats, Mask, Z
from autoeval.rating.kinship import noise_of

MIN_INCUMBENTS = 6

_NEAR_THE_TOP = (0.9, 1.3)  # standard deviations of the estimates: from none of the pull, to all
# In residual standard deviations. A small checkpoint may be far further below a board of strong
# models than a release is above it.
_MOST_BELOW, _MOST_ABOVE = 2.0, 0.8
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

    def only(self, kept: Mask) -> "SignalTable":
        arrays = self.values, self.variances, self.covariances, self.human, self.human_variances
        values, variances, covariances, human, human_variances = (one[kept] for one in arrays)
        others = list(compress(self.families, kept))
        return SignalTable(values, variances, covariances, human, human_variances, others)


class Estimate(NamedTuple):
    """A Student-t distribution of a human score, and what its interval allows for besides."""

    centre: float
    scale: float
    freedom: float
    sampling_variance: float = 0.0  # the part of scale^2 that comes from the target's sample
    avoidable_variance: float = 0.0  # the part of that which a larger sample would remove
    below: float = 0.0  # points added to that side; infinite where the data set no limit
    above: float = 0.0

    @property
    def sampling_share(self) -> float:
        return min(1.0, self.sampling_variance / self.scale**2)

    @property
    def avoidable_share(self) -> float:
        return self.avoidable_variance / self.scale**2

    @property
    def half_width(self) -> float:
        return self.scale * float(stdtrit(self.freedom, 1 - TAIL))

    @property
    def bounds(self) -> tuple[float, float]:
        reach = self.half_width
        return self.centre - reach - self.below, self.centre + reach + self.above

    @property
    def scales(self) -> Floats:
        """Below and above the centre, of a two-piece t with about these bounds, where finite."""
        added = np.nan_to_num(np.array([self.below, self.above]), posinf=0.0)
        return np.asarray(self.scale * (1 + added / self.half_width))

    def holding(self, low: float, high: float) -> "Estimate":
        """With bounds that are at least that far out."""
        below, above = self.centre - low - self.half_width, high - self.centre - self.half_width
        return self._replace(below=max(self.below, below), above=max(self.above, above))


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


@dataclass(frozen=True)
class Calibrator:
    """Without a term that has a slope, it is "no judge": the incumbents' mean and spread."""

    independent: float  # the incumbents, in effect
    freedom: float  # of the residual variance
    human_mean: float
    residual_variance: float
    fitted_slopes: int = 0
    terms: tuple[Term, ...] = ()
    explained: float = 0.0  # the variance of the incumbents' estimates
    weakest: float = -np.inf  # their lowest human score
    # For a model of each family: the correlation of its error with the incumbents' mean error.
    kin: Mapping[str, float] = field(default_factory=dict)

    @property
    def informed(self) -> bool:
        """Whether any signal has a say."""
        return any(term.slope for term in self.terms)

    def centre(self, row: Row) -> float:
        slopes = np.array([term.slope for term in self.terms])
        return float(self.human_mean + slopes @ self._innovations(row)[0])

    def predict(self, row: Row = (), family: str = "") -> Estimate:
        _, gradients = self._innovations(row)
        slopes = np.array([term.slope for term in self.terms])
        learned = self.residual_variance + self.covariance(row, row, (family, family))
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
        doubt += learned**2 / self.freedom
        estimate = Estimate(
            centre=self.centre(row),
            scale=float(learned + avoidable) ** 0.5,
            freedom=float((learned + avoidable) ** 2 / doubt),
            sampling_variance=float(sampling),
            avoidable_variance=float(avoidable),
        )
        return self._given_back(estimate) if self.explained else estimate

    def covariance(self, one: Row, other: Row, families: Sequence[str] = ()) -> float:
        """Of its errors about models at two rows, but for the variance of their own residuals."""
        distances = self._innovations(one)[0] * self._innovations(other)[0]
        leverage = np.array([term.leverage for term in self.terms]) @ distances
        cancelled = sum(self.kin.get(family, 0.0) for family in families)
        return float(self.residual_variance * (1 / self.independent + leverage - cancelled))

    def side_beyond(self, row: Row) -> Literal["above", "below"] | None:
        """Whether a signal is above or below that of every incumbent."""
        for term, signal in zip(self.terms, row, strict=True):
            if signal.value > term.range[1]:
                return "above"
            if signal.value < term.range[0]:
                return "below"
        return None

    def _given_back(self, estimate: Estimate) -> Estimate:
        lead, deviation = estimate.centre - self.human_mean, np.sqrt(self.residual_variance)
        pull = abs(lead) * self.residual_variance / self.explained
        spread = np.sqrt(self.residual_variance + estimate.avoidable_variance)

        def more(ramp: float, most: float) -> float:
            wanted = Z * spread + min(pull, most * deviation)
            return float(np.clip(ramp, 0, 1) * max(0.0, wanted - estimate.half_width))

        if lead < 0:
            margin = (estimate.centre - pull - self.weakest) / deviation
            return estimate._replace(below=more(0.5 - margin, _MOST_BELOW))
        start, end = _NEAR_THE_TOP
        ramp = (lead / np.sqrt(self.explained) - start) / (end - start)
        return estimate._replace(above=more(ramp, _MOST_ABOVE))

    def _innovations(self, row: Row) -> tuple[Floats, Floats]:
        """And how each moves with each signal's value."""
        innovations, gradients = np.zeros(len(row)), np.zeros((len(row), len(row)))
        for at, (term, signal) in enumerate(zip(self.terms, row, strict=True)):
            if term.slope and not np.isnan(signal.value):
                overlaps = np.array(term.overlaps)
                innovations[at] = signal.value - term.mean - overlaps @ innovations[:at]
                gradients[at] = np.eye(len(row))[at] - overlaps @ gradients[:at]
        return innovations, gradients


def no_judge(human: Floats, human_variances: Floats, families: Sequence[str] = ()) -> Calibrator:
    none = np.empty((len(human), 0))
    labels = families or list(map(str, range(len(human))))
    return calibrate(SignalTable(none, none, none, human, human_variances, labels))


def calibrate(table: SignalTable) -> Calibrator:
    """Fits at least MIN_INCUMBENTS models. Signals enter in order: put the most trusted first."""
    size, least = len(table.human), _LEAST_NOISE * table.human_variances.mean()
    labels, family, members = np.unique(table.families, return_inverse=True, return_counts=True)

    residuals, regressors, cancelled = table.human - table.human.mean(), [np.ones(size)], 0.0
    noise, total = noise_of(residuals, regressors, family, least), residuals @ residuals
    innovations, terms, fitted = np.zeros(table.values.shape[::-1]), list[Term](), 0
    for at, column in enumerate(table.values.T):
        known = ~np.isnan(column)
        if known.sum() < min(size, MIN_INCUMBENTS - 1) + fitted or size < fitted + 3:
            terms.append(Term())
            continue
        mean, overlaps, x = _innovation(column, innovations[:at])
        if min(x @ x, residuals @ residuals) < _NO_SPREAD:
            terms.append(Term())
            continue
        slope = (x @ residuals) / (x @ x)
        left = residuals - slope * x
        with_it = noise_of(left, [*regressors, x], family, least)
        t_value = slope * np.sqrt(x @ x / with_it.effects[-1] / with_it.variance)
        shrinkage = 1 - t_value**-2 if t_value > 1 else 0.0
        terms.append(
            Term(
                mean=mean,
                overlaps=overlaps,
                slope=float(shrinkage * slope) if shrinkage else 0.0,
                leverage=float(shrinkage * with_it.effects[-1] / (x @ x)),
                spread=float(x @ x / known.sum()),
                range=(float(column[known].min()), float(column[known].max())),
                sampling_variance=float(table.variances[known, at].mean()),
                correlation=float(x @ residuals / np.sqrt((x @ x) * (residuals @ residuals))),
            )
        )
        if shrinkage:
            innovations[at], residuals, fitted = x, left, fitted + 1
            noise, regressors = with_it, [*regressors, x]
            cancelled += 2 * shrinkage * slope * max(table.covariances[known, at].mean(), 0.0)
    return Calibrator(
        independent=float(size / noise.effects[0]),
        freedom=noise.freedom,
        human_mean=float(table.human.mean()),
        residual_variance=float(noise.variance + cancelled),
        fitted_slopes=fitted,
        terms=tuple(terms),
        explained=float((total - residuals @ residuals) / (size - 1)),
        weakest=float(table.human.min()),
        kin=dict(zip(labels.tolist(), (noise.kinship * members / size).tolist(), strict=True)),
    )


def _innovation(column: Floats, earlier: Floats) -> tuple[float, tuple[float, ...], Floats]:
    """The column's intercept and regression on the earlier innovations, and what they leave."""
    known = ~np.isnan(column)
    values, before = column[known], earlier[:, known].T
    overlaps = np.linalg.lstsq(before - before.mean(axis=0), values - values.mean())[0]
    mean = values.mean() - before.mean(axis=0) @ overlaps
    return float(mean), tuple(overlaps), np.where(known, column - mean - overlaps @ earlier, 0.0)
