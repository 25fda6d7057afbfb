"""From the votes' own scale to a published board's, through the models that both have.

It is the calibrator's line again, with our scores as its signal. Where the shared models are too
few or too alike to give a slope, the two boards are taken to differ by a shift, and doubt about the
slope widens the interval away from the shared models.
"""

from dataclasses import dataclass, replace

import numpy as np

from autoeval.rating import Floats, Z
from autoeval.rating.line import MIN_INCUMBENTS, Estimate, Line, Signal, fit_line, no_judge
from data_schemas.board import Interval

MIN_SHARED = 3

_SLOPE_DOUBT = 0.15  # standard deviation of a slope that is only assumed
_LEAST_CORRELATION = 0.8  # below it, a fitted slope would mostly pull scores toward the mean


@dataclass(frozen=True)
class ScaleLink:
    line: Line
    fitted: bool  # False where the slope is only assumed

    def predict(self, score: float) -> Estimate:
        return self.line.predict(Signal(score))

    def covariance(self, one: float, other: float) -> float:
        return self.line.covariance(one, other)

    def extrapolates(self, score: float) -> bool:
        return bool(self.line.side_beyond(score))

    def linked(self, interval: Interval) -> Interval:
        """The interval on the published scale, with the link's own error added to each side."""
        estimate, slope = self.predict(interval.score), self.line.slope
        # The link's residuals already hold this much of a shared model's sampling noise.
        counted = Z**2 * self.line.sampling_variance

        def moved(bound: float | None, side: int) -> float | None:
            if bound is None:
                return None
            own = slope * np.sqrt(max(0.0, (bound - interval.score) ** 2 - counted))
            reach = max(np.hypot(own, estimate.half_width), slope * abs(bound - interval.score))
            return float(estimate.centre + side * reach)

        return Interval(
            score=estimate.centre, low=moved(interval.low, -1), high=moved(interval.high, 1)
        )

    def rescaled(self, interval: Interval) -> Interval:
        """The interval on the published scale, and no wider for it."""
        score, low, high = (
            None if value is None else self.predict(value).centre
            for value in (interval.score, interval.low, interval.high)
        )
        return Interval.model_validate({"score": score, "low": low, "high": high})


def fit_link(own: Floats, variances: Floats, published: Floats) -> ScaleLink:
    noise = float(variances.mean())
    if len(own) >= MIN_INCUMBENTS:
        line = fit_line(own, published, variances, sampling_variance=noise)
        if line.slope and (line.correlation or 0) >= _LEAST_CORRELATION:
            return ScaleLink(line, fitted=True)
    shift = no_judge(published - own, variances)
    assumed = replace(
        shift,
        human_mean=float(published.mean()),
        mean=float(own.mean()),
        slope=1.0,
        leverage=_SLOPE_DOUBT**2 / shift.residual_variance,
        range=(float(own.min()), float(own.max())),
        sampling_variance=noise,
    )
    return ScaleLink(assumed, fitted=False)
