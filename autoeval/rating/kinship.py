"""The noise of a regression on models, of which relatives share a part r, their kinship.

With m models in a typical family, n is divided by the design effect 1 + (m - 1) r, Sxx likewise,
and the degrees of freedom by 1 + (m - 1) r^2.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from autoeval.rating import Floats, Integers

_LEAST_KINSHIP = 0.3  # as on Arena's 2024 board. Few families hide what their members share.
_KINSHIP_PRIOR = 2  # its weight, in degrees of freedom


class Relatives(NamedTuple):
    labels: list[str]
    family: Integers  # each model's, among those

    @classmethod
    def of(cls, families: Sequence[str], size: int) -> Self:
        """Without `families`, each model is alone."""
        named = families or list(map(str, range(size)))
        numbers = {label: number for number, label in enumerate(dict.fromkeys(named))}
        return cls(list(numbers), np.fromiter(map(numbers.__getitem__, named), np.intp, size))


class Noise(NamedTuple):
    variance: float
    freedom: float
    kinship: float
    effects: list[float]  # the design effect on each coefficient


def noise_of(
    residuals: Floats, regressors: Sequence[Floats], weights: Floats, family: Integers, least: float
) -> Noise:
    """Of a model of weight 1.

    The regressors are orthogonal, families are numbered from 0, and the variance has a floor.
    """
    size, members = weights.sum(), np.bincount(family, weights)
    residuals, *regressors = (one * np.sqrt(weights) for one in (residuals, *regressors))
    kinship = _kinship(residuals, family, np.bincount(family))
    # Moulton's factor: relatives count as one as far as they share the regressor too.
    effects = [
        1 + kinship * max(0.0, float(np.sum(np.bincount(family, one) ** 2) / (one @ one)) - 1)
        for one in regressors
    ]
    relatives = max(0.0, members @ members / size - 1)
    freedom = max(1.0, size / (1 + relatives * kinship**2) - len(regressors))
    variance = weights @ residuals**2 / max(1.0, size - sum(effects))
    return Noise(max(float(variance), float(least)), float(freedom), kinship, effects)


def _kinship(residuals: Floats, family: Integers, members: Integers) -> float:
    """The share of their variance that relatives have in common, by an analysis of variance."""
    size, groups = len(family), len(members)
    if groups in (1, size) or np.abs(residuals).max() <= 1e-8:
        return _LEAST_KINSHIP
    means = np.bincount(family, residuals) / members
    within = np.sum((residuals - means[family]) ** 2) / (size - groups)
    between = (members @ means**2 / (groups - 1) - within) * (groups - 1)
    shared = max(0.0, between / (size - members @ members / size))
    weight = (size - groups) / (size - groups + _KINSHIP_PRIOR)
    return float(_LEAST_KINSHIP + weight * max(0.0, shared / (shared + within) - _LEAST_KINSHIP))
