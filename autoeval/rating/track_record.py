"""Correcting a calibration by how its earlier day-one estimates turned out.

The calibrator is checked on incumbents, and new releases can differ from those: they are
often stronger than any judge credits. Each settled estimate gives an error z, in standard
deviations of that estimate. If it is right, z is standard normal. That belief is a normal
inverse-gamma prior worth K errors, and after n real ones the next z has

    shift      sum(z) / (K + n)
    stretch^2  (K + sum(z^2) - (K + n) shift^2) / (K + n)  x  (1 + n / (K + n)^2)

The last factor is the noise of the shift. A stretch under 1 is not taken: a lucky record must not
make an interval narrower.
"""

import numpy as np

from autoeval.rating import Floats, Z
from autoeval.rating.line import Estimate
from data_schemas.nightly import Correction

_PRIOR = 6
_RECENT = 20  # older estimates were made by other judges, about another frontier


def correction_from(errors: Floats, half_widths: Floats) -> Correction:
    """From each live score less its uncorrected estimate, oldest first."""
    z = (errors / half_widths * Z)[-_RECENT:]
    weight = _PRIOR + len(z)
    shift = z.sum() / weight
    variance = ((_PRIOR + z @ z) / weight - shift**2) * (1 + len(z) / weight**2)
    return Correction(models=len(z), shift=shift, stretch=max(1.0, np.sqrt(variance)))


def corrected(estimate: Estimate, correction: Correction) -> Estimate:
    return estimate._replace(
        centre=estimate.centre + correction.shift * estimate.half_width / Z,
        scale=estimate.scale * correction.stretch,
    )
