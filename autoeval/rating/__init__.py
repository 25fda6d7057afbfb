"""Scores and intervals from votes, as pure functions on arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

POINTS_PER_LOGIT = 400 / math.log(10)
MEAN_SCORE = 1000.0
REACH = 6000.0  # points within which a score is sought: odds of 10^15
TAIL = 0.025  # on each side of a 95% interval
Z = float(ndtri(1 - TAIL))  # standard deviations to each bound
