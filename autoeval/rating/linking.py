"""From the votes' own scale to a published board's, through the models that both have.

It is the calibration's line again, with our scores as the judge's. Where the shared models are too
few or too alike to give a slope, the two boards are taken to differ by a shift, and doubt about
the slope widens the interval away from the shared models.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from autoeval.rating.bradley_terry import TAIL, Floats
from autoeval.rating.calibrator import MIN_INCUMBENTS, Calibration, calibrate, no_judge
from data_schemas.board import Interval

MIN_SHARED = 3

_SLOPE_DOUBT = 0.15  # standard deviation of a slope that is only assumed
_LEAST_CORRELATION = 0.8  # below it, a fitted slope would mostly pull scores toward the mean


def fit_link(own: Floats, own_variances: Floats, published: Floats) -> Calibration:
    if len(own) >= MIN_INCUMBENTS:
        line = calibrate(own, own_variances, published, own_variances)
        if line.skilled and (line.correlation or 0) >= _LEAST_CORRELATION:
            return line
    shift = no_judge(published - own, own_variances)
    return replace(
        shift,
        leverage=_SLOPE_DOUBT**2 / shift.residual_variance,
        judge_range=(float(own.min()), float(own.max())),
        human_mean=float(published.mean()),
        slope=1.0,
        judge_mean=float(own.mean()),
        sampling_variance=float(own_variances.mean()),
    )


def linked(link: Calibration, interval: Interval) -> Interval:
    """The interval on the published scale, with the link's own error added to each side."""
    estimate = link.predict(interval.score)
    # The link's residuals already hold this much of a shared model's sampling noise.
    counted = ndtri(1 - TAIL) ** 2 * link.sampling_variance

    def moved(bound: float | None, side: int) -> float | None:
        if bound is None:
            return None
        own = link.slope * np.sqrt(max(0.0, (bound - interval.score) ** 2 - counted))
        reach = max(np.hypot(own, estimate.half_width), link.slope * abs(bound - interval.score))
        return float(estimate.centre + side * reach)

    return Interval(
        score=estimate.centre, low=moved(interval.low, -1), high=moved(interval.high, 1)
    )


def rescaled(link: Calibration, interval: Interval) -> Interval:
    """The interval on the published scale, and no wider for it."""
    score, low, high = (
        None if value is None else link.predict(value).centre
        for value in (interval.score, interval.low, interval.high)
    )
    return Interval.model_validate({"score": score, "low": low, "high": high})
