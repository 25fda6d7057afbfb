"""From a judge's score of a model to its human score, with the judge's error about a model.

The incumbents' human scores y are regressed on their judge scores x. A target at x0 gets the
Student-t prediction interval of that line:

    centre   mean(y) + k b (x0 - mean(x))
    scale^2  s^2 (1 + 1/n + k (x0 - mean(x))^2 / Sxx) + (k b)^2 max(0, v0 - mean(v))

b is the least-squares slope, s^2 the residual variance, and v the sampling variance of a judge
score, of which s^2 already holds the incumbents' share. k = max(0, 1 - 1/F) is the empirical Bayes
shrinkage of Zellner's g-prior, and 0 for a negative slope. It is near 1 for a good judge; as the
evidence of skill fades, the line turns smoothly into the incumbents' mean and spread.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from autoeval.rating.bradley_terry import TAIL, Floats

MIN_INCUMBENTS = 6

_SKILL_LEVEL = 0.05  # one-sided
_LEAST_NOISE = 0.05  # share of the human scores' own variance below which no fit is believed


class Estimate(NamedTuple):
    """A Student-t distribution of a human score."""

    centre: float
    scale: float
    freedom: int

    @property
    def half_width(self) -> float:
        return self.scale * float(stdtrit(self.freedom, 1 - TAIL))

    def reaching(self, score: float) -> "Estimate":
        """Widened if need be, so that its 95% interval holds the score."""
        stretch = max(1.0, abs(score - self.centre) / self.half_width)
        return self._replace(scale=self.scale * stretch)


@dataclass(frozen=True)
class Calibration:
    """The line. Without a slope it is "no judge": the incumbents' mean and spread."""

    incumbents: int
    human_mean: float
    residual_variance: float
    slope: float = 0.0
    leverage: float = 0.0  # k / Sxx
    judge_mean: float = 0.0
    judge_range: tuple[float, float] | None = None
    sampling_variance: float = 0.0
    correlation: float | None = None
    skilled: bool = False

    def predict(self, judge_score: float = 0.0, sampling_variance: float = 0.0) -> Estimate:
        distance = judge_score - self.judge_mean
        variance = self.residual_variance * (1 + 1 / self.incumbents + self.leverage * distance**2)
        variance += self.slope**2 * max(0.0, sampling_variance - self.sampling_variance)
        freedom = self.incumbents - (2 if self.slope else 1)
        return Estimate(self.human_mean + self.slope * distance, variance**0.5, freedom)


def no_judge(human: Floats, human_variances: Floats) -> Calibration:
    variance = max(human.var(ddof=1), _LEAST_NOISE * human_variances.mean())
    return Calibration(len(human), float(human.mean()), float(variance))


def calibrate(
    judge: Floats, judge_variances: Floats, human: Floats, human_variances: Floats
) -> Calibration:
    """The line through at least MIN_INCUMBENTS models' scores, given with their variances."""
    size = len(human)
    x, y = judge - judge.mean(), human - human.mean()
    flat = no_judge(human, human_variances)
    if min(x @ x, y @ y) < 1e-9:
        return flat
    slope = (x @ y) / (x @ x)
    residuals = y - slope * x
    variance = max(residuals @ residuals / (size - 2), _LEAST_NOISE * human_variances.mean())
    t_value = slope * np.sqrt(x @ x / variance)
    shrinkage = 1 - t_value**-2 if t_value > 1 else 0.0
    return Calibration(
        incumbents=size,
        human_mean=flat.human_mean,
        residual_variance=float(variance) if shrinkage else flat.residual_variance,
        slope=float(shrinkage * slope) if shrinkage else 0.0,
        leverage=float(shrinkage / (x @ x)),
        judge_mean=float(judge.mean()),
        judge_range=(float(judge.min()), float(judge.max())),
        sampling_variance=float(judge_variances.mean()),
        correlation=float(x @ y / np.sqrt((x @ x) * (y @ y))),
        skilled=bool(stdtr(size - 2, -t_value) < _SKILL_LEVEL),
    )
