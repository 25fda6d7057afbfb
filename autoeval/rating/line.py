"""From one signal of a model, such as a judge's score, to its human score and the error to expect.

The incumbents' human scores y are regressed on their signal x, and a target at x0 gets the
Student-t prediction interval of that regression:

    centre   mean(y) + k b (x0 - mean(x))
    scale^2  s^2 (1 + 1/n + k (x0 - mean(x))^2 / Sxx) + (k b)^2 max(0, v0 - mean(v))

b is the least-squares slope, s^2 the residual variance, and v the sampling variance of a signal, of
which s^2 already holds the incumbents' share. k = max(0, 1 - 1/F) is the empirical Bayes shrinkage
of Zellner's g-prior, and 0 for a negative slope. It is near 1 for a good signal; as the evidence of
skill fades, the prediction turns smoothly into the incumbents' mean and spread.

An incumbent whose human score has a variance e beyond `well_known` weighs s^2 / (s^2 + e), and n
is the sum of the weights.

Relatives count for less than strangers: see `kinship`. What a target shares with relatives among
the incumbents cancels in its error.

The regression pulls an estimate toward the mean, which is right for a model that is drawn like the
incumbents. Releases get better, so near and above the top the upper bound gives back that pull,
as far as the t quantile and the leverage have not already widened it. The lower bound does the
same where the estimate would, without the pull, be near or below the weakest incumbent.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from autoeval.rating import TAIL, Floats, Mask, Z
from autoeval.rating.kinship import Noise, Relatives, noise_of

MIN_INCUMBENTS = 6
AMPLE_VOTES = 300  # of a model, for a standard error of about 20 points

_NEAR_THE_TOP = (0.9, 1.3)  # standard deviations of the estimates: from none of the pull, to all
# In residual standard deviations. A small checkpoint may be far further below a board of strong
# models than a release is above it.
_MOST_BELOW, _MOST_ABOVE = 2.0, 0.8
_LEAST_NOISE = 0.05  # share of the human scores' own variance below which no fit is believed
_MOST_SPARED = 0.25  # of the residual variance
_NO_SPREAD = 1e-9
_MOST_REWEIGHTINGS, _SETTLED_WEIGHT = 10, 0.02


class Signal(NamedTuple):
    """One thing that is known of a model."""

    value: float  # NaN for a blank
    variance: float = 0.0  # from sampling
    prompts: float = np.inf  # the independent ones behind that variance


BLANK = Signal(np.nan)
Side = Literal["above", "below"]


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
class Line:
    """Without a slope, it is "no judge": the incumbents' mean and spread."""

    independent: float  # the incumbents, in effect
    freedom: float  # of the residual variance
    human_mean: float
    residual_variance: float
    weakest: float  # their lowest human score
    well_known: float = np.inf  # the variance up to which a human score has the full weight
    # For a model of each family: the correlation of its error with the incumbents' mean error.
    kin: Mapping[str, float] = field(default_factory=dict)
    mean: float = 0.0  # of the signal
    slope: float = 0.0  # k b
    leverage: float = 0.0  # k / Sxx
    range: tuple[float, float] = (-np.inf, np.inf)
    sampling_variance: float = 0.0
    correlation: float | None = None
    explained: float = 0.0  # the variance of the incumbents' estimates

    def weights(self, human_variances: Floats) -> Floats:
        excess = np.maximum(0.0, human_variances - self.well_known)
        return np.asarray(1 / (1 + excess / max(self.residual_variance, self.well_known)))

    def centre(self, value: float) -> float:
        return self.human_mean + self.slope * self._distance(value)

    def predict(self, signal: Signal = BLANK, family: str = "") -> Estimate:
        value = signal.value
        learned = self.residual_variance + self.covariance(value, value, (family, family))
        learned += self.explained if np.isnan(value) else 0.0
        avoidable = self.slope**2 * max(0.0, signal.variance - self.sampling_variance)
        # Satterthwaite: the parts are measured apart, from incumbents and from prompts.
        doubt = avoidable**2 / signal.prompts + learned**2 / self.freedom
        estimate = Estimate(
            centre=self.centre(value),
            scale=float(learned + avoidable) ** 0.5,
            freedom=float((learned + avoidable) ** 2 / doubt),
            sampling_variance=float(self.slope**2 * signal.variance),
            avoidable_variance=float(avoidable),
        )
        return self._given_back(estimate) if self.explained else estimate

    def covariance(self, one: float, other: float, families: Sequence[str] = ()) -> float:
        """Of its errors about models at two values, but for the variance of their own residuals."""
        leverage = self.leverage * self._distance(one) * self._distance(other)
        cancelled = sum(self.kin.get(family, 0.0) for family in families)
        return float(self.residual_variance * (1 / self.independent + leverage - cancelled))

    def side_beyond(self, value: float) -> Side | None:
        """Whether a value is above or below that of every incumbent."""
        return "above" if value > self.range[1] else "below" if value < self.range[0] else None

    def without_sampling(self, share: float) -> "Line":
        """As if the incumbents' signals lacked that share of their sampling variance.

        A target that is sampled as fully does not have it. What is left of the residual variance
        is known no better than the whole, so it has fewer degrees of freedom.
        """
        if not (spared := share * self.sampling_variance * self.slope**2):
            return self
        spared = min(spared, _MOST_SPARED * self.residual_variance)
        left = 1 - spared / self.residual_variance
        return replace(
            self,
            residual_variance=self.residual_variance - spared,
            explained=self.explained + spared,
            sampling_variance=self.sampling_variance - spared / self.slope**2,
            freedom=max(1.0, self.freedom * left**2),
            independent=self.independent * left,  # the mean and slope keep their errors
            leverage=self.leverage / left,
        )

    def _distance(self, value: float) -> float:
        return 0.0 if np.isnan(value) else float(value - self.mean)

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


def no_judge(
    human: Floats, human_variances: Floats, families: Sequence[str] = (), well_known: float = np.inf
) -> Line:
    relatives = Relatives.of(families, len(human))

    def fit(weights: Floats) -> Line:
        left = human - _mean(human, weights)
        return _fitted(left, [], human, human_variances, relatives, weights, well_known)[0]

    return _reweighted(fit, human_variances)


def fit_line(
    values: Floats,
    human: Floats,
    human_variances: Floats,
    families: Sequence[str] = (),
    *,
    sampling_variance: float = 0.0,
    covariance: float = 0.0,
    well_known: float = np.inf,
) -> Line:
    """For about MIN_INCUMBENTS models or more.

    `covariance` is that of a value's sampling error with the human score's. Where both come from
    the same battles it cancels in the residuals. A target's will not, so it is added.
    """
    relatives = Relatives.of(families, len(human))
    guess = cache(lambda: no_judge(human, human_variances, families, well_known))

    def fit(weights: Floats) -> Line:
        mean = _mean(values, weights)
        x, y = values - mean, human - _mean(human, weights)
        xx, xy, yy = (weights @ one for one in (x * x, x * y, y * y))
        if len(x) < 3 or min(xx, yy) < _NO_SPREAD:
            return guess()
        slope = xy / xx
        left = y - slope * x
        line, noise = _fitted(left, [x], human, human_variances, relatives, weights, well_known)
        t_value = slope * np.sqrt(xx / noise.effects[-1] / noise.variance)
        shrinkage = 1 - t_value**-2 if t_value > 1 else 0.0
        if shrinkage:
            shared = 2 * shrinkage * slope * max(covariance, 0.0)
            line = replace(
                line,
                residual_variance=float(noise.variance + shared),
                slope=float(shrinkage * slope),
                leverage=float(shrinkage * noise.effects[-1] / xx),
                explained=float(slope * xy / max(1.0, weights.sum() - 1)),
            )
        seen = values[mostly_counted(weights)]
        return replace(
            line if shrinkage else guess(),
            mean=mean,
            range=(float(seen.min()), float(seen.max())),
            sampling_variance=float(sampling_variance),
            correlation=float(xy / np.sqrt(xx * yy)),
        )

    return _reweighted(fit, human_variances)


def mostly_counted(weights: Floats) -> Mask:
    """The models that are known well enough to stretch the incumbents' range."""
    return np.asarray(weights >= weights.max() / 2)


def _mean(values: Floats, weights: Floats) -> float:
    return float(weights @ values / weights.sum())


def _reweighted(fit: Callable[[Floats], Line], human_variances: Floats) -> Line:
    """The weights follow from the residual variance, and that from the weights."""
    weights = np.ones(len(human_variances))
    for _ in range(_MOST_REWEIGHTINGS):
        line, before = fit(weights), weights
        if np.abs((weights := line.weights(human_variances)) - before).max() < _SETTLED_WEIGHT:
            break
    return line


def _fitted(
    residuals: Floats,
    regressors: list[Floats],
    human: Floats,
    human_variances: Floats,
    relatives: Relatives,
    weights: Floats,
    well_known: float,
) -> tuple[Line, Noise]:
    """A level line with the noise that these regressors leave."""
    least = _LEAST_NOISE * np.minimum(human_variances, well_known).mean()
    labels, family = relatives
    noise = noise_of(residuals, [np.ones(len(human)), *regressors], weights, family, least)
    shares = np.bincount(family, weights) / weights.sum()
    line = Line(
        independent=float(weights.sum() / noise.effects[0]),
        freedom=noise.freedom,
        human_mean=_mean(human, weights),
        residual_variance=noise.variance,
        weakest=float(human[mostly_counted(weights)].min()),
        well_known=well_known,
        kin=dict(zip(labels, (noise.kinship * shares).tolist(), strict=True)),
    )
    return line, noise
