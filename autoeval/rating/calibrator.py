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
class Calibration:
    """The line. Without a slope it is "no judge": the incumbents' mean and spread."""

    incumbents: int
    human_mean: float
    residual_variance: float
    slope: float = 0.0
    fitted_slope: bool = False
    leverage: float = 0.0  # k / Sxx
    judge_mean: float = 0.0
    judge_range: tuple[float, float] | None = None
    sampling_variance: float = 0.0
    correlation: float | None = None
    skilled: bool = False

    def predict(
        self, judge_score: float = 0.0, sampling_variance: float = 0.0, prompts: float = np.inf
    ) -> Estimate:
        avoidable = self.slope**2 * max(0.0, sampling_variance - self.sampling_variance)
        learned = self.residual_variance + self.shared_variance(judge_score, judge_score)
        # Satterthwaite: the two parts are measured apart, from incumbents and from prompts.
        doubt = learned**2 / (self.incumbents - 1 - self.fitted_slope) + avoidable**2 / prompts
        return Estimate(
            centre=self.human_mean + self.slope * (judge_score - self.judge_mean),
            scale=(learned + avoidable) ** 0.5,
            freedom=(learned + avoidable) ** 2 / doubt,
            sampling_variance=self.slope**2 * sampling_variance,
            avoidable_variance=avoidable,
        )

    def side_beyond(self, judge_score: float) -> str | None:
        """Whether it is above or below every point that the line was fitted on."""
        lowest, highest = self.judge_range or (-np.inf, np.inf)
        return "above" if judge_score > highest else "below" if judge_score < lowest else None

    def shared_variance(self, one: float, other: float) -> float:
        """The covariance of the line's own error at two judge scores."""
        distances = (one - self.judge_mean) * (other - self.judge_mean)
        return self.residual_variance * (1 / self.incumbents + self.leverage * distances)


def no_judge(human: Floats, human_variances: Floats) -> Calibration:
    variance = max(human.var(ddof=1), _LEAST_NOISE * human_variances.mean())
    return Calibration(len(human), float(human.mean()), float(variance))


def calibrate(
    judge: Floats,
    judge_variances: Floats,
    human: Floats,
    human_variances: Floats,
    covariance: float = 0.0,
) -> Calibration:
    """The line through at least MIN_INCUMBENTS models' scores, given with their variances.

    Args:
        covariance: Of the sampling errors of a model's two scores. Where both come from the same
            battles their luck cancels in the residuals, and a target's will not: it is added back.
    """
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
    variance += 2 * shrinkage * slope * max(covariance, 0.0)
    return Calibration(
        incumbents=size,
        human_mean=flat.human_mean,
        residual_variance=float(variance) if shrinkage else flat.residual_variance,
        slope=float(shrinkage * slope) if shrinkage else 0.0,
        fitted_slope=bool(shrinkage),
        leverage=float(shrinkage / (x @ x)),
        judge_mean=float(judge.mean()),
        judge_range=(float(judge.min()), float(judge.max())),
        sampling_variance=float(judge_variances.mean()),
        correlation=float(x @ y / np.sqrt((x @ x) * (y @ y))),
        skilled=bool(stdtr(size - 2, -t_value) < _SKILL_LEVEL),
    )
