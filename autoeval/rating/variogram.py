"""How the error about a gap shrinks as two models' answers grow alike.

For a distance d between their answers, it gives the share of the variance that is left, of that
for two unrelated models. That is 0 at d = 0, and 1 from the incumbents' typical distance on. In
between it runs straight through one point that is measured: the closest pairs of incumbents, at
the mean square of their errors over that of all pairs.
"""

from typing import NamedTuple

import numpy as np

from autoeval.rating import Floats

_PRIOR_PAIRS = 10  # the weight of the guess that the share rises evenly with the distance
_CLOSEST = 0.25  # the most of the pairs that count as close
# Counting words does not show that one changed digit was the whole answer.
LEAST_SHARE = 0.1


class Variogram(NamedTuple):
    """The default is for want of incumbents' pairs: the even rise to Arena-Hard's distance."""

    changed: float = 1.0  # the share of the prompts on which two incumbents' answers differ
    typical: float = 0.35  # their distance on those
    close: float = 0.0
    at_close: float = 0.0

    def share(self, changed: float, distance: float) -> float:
        """For answers that differ on a share of the prompts, and are that far apart on those.

        If those prompts were like all others, their share would count squared. They need not be.
        """
        left = np.interp(distance, [0, self.close, self.typical], [0, self.at_close, 1])
        differing = min(1.0, changed / self.changed)
        return max(differing * float(left), min(differing, LEAST_SHARE))

    def fitted(self, distances: Floats, errors: Floats, models: int) -> "Variogram":
        """To pairs of that many models: each one's distance, and the error about its gap.

        Pairs that share a model are not independent, so the close ones are at most the models.
        """
        size = min(models, int(_CLOSEST * len(distances)))
        closest = np.argsort(distances, kind="stable")[:size]
        if not (size and errors.any()) or (close := distances[closest].mean()) >= self.typical:
            return self
        seen = np.mean(errors[closest] ** 2) / np.mean(errors**2)
        at_close = np.average([seen, close / self.typical], weights=[size, _PRIOR_PAIRS])
        return self._replace(close=float(close), at_close=min(1.0, float(at_close)))
