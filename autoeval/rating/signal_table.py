"""What is known of the incumbents: a row of signals and a human score for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from autoeval.rating import Floats, Integers, Mask
from autoeval.rating.line import MIN_INCUMBENTS, Line, Signal, fit_line

Row = Sequence[Signal]  # one model's, in the order of the table's columns


@dataclass(frozen=True)
class SignalTable:
    """The first column is the first judge's. Models that it has not judged inform the others.

    Attributes:
        values: Models by signals, with NaN for a blank.
        variances: Of each value, from sampling.
        covariances: Of each value's sampling error with that of the human score.
        human: Each model's human score.
        human_variances: Of those.
        families: A label for each model.
        given: How many of the last columns are from the user's files. Those have any unit, so
            they may bend, or fall as the human score rises. The others are never reversed.
        well_known: The variance up to which a human score has the full weight.
        spared: The share of the first judge's sampling variances that comes of saving calls.
    """

    values: Floats
    variances: Floats
    covariances: Floats
    human: Floats
    human_variances: Floats
    families: Sequence[str]
    given: int = 0
    well_known: float = np.inf
    spared: float = 0.0

    @property
    def is_given(self) -> Mask:
        return np.arange(self.values.shape[1])[::-1] < self.given

    @property
    def judged(self) -> Mask:
        return np.asarray(~np.isnan(self.values[:, 0]))

    def row(self, model: int) -> Row:
        return list(map(Signal, self.values[model].tolist(), self.variances[model].tolist()))

    def only(self, kept: Mask) -> "SignalTable":
        if kept.all():
            return self
        arrays = ("values", "variances", "covariances", "human", "human_variances")
        changed = {name: getattr(self, name)[kept] for name in arrays}
        return replace(self, **changed, families=list(compress(self.families, kept.tolist())))

    @cached_property
    def groups(self) -> Integers:
        """What is held out together: a family, unless that would leave too few others to fit."""
        _, family, members = np.unique(self.families, return_inverse=True, return_counts=True)
        judged = np.bincount(family, self.judged)
        whole = judged.sum() - judged[family] >= MIN_INCUMBENTS - 1
        apart = np.where(whole, family, len(members) + np.arange(len(family)))
        return np.unique(apart, return_inverse=True)[1]

    def line(self, column: int, values: Floats | None = None) -> Line:
        """Of one signal alone, or of these values in its place, on the models that have it."""
        known = self.only(kept := ~np.isnan(self.values[:, column]))
        # The residual variance is that of a well-known incumbent, and holds such a one's sampling.
        typical = 1 / np.maximum(1.0, known.human_variances / self.well_known)
        line = fit_line(
            known.values[:, column] if values is None else values[kept],
            known.human,
            known.human_variances,
            known.families,
            sampling_variance=np.average(known.variances[:, column], weights=typical),
            covariance=np.average(known.covariances[:, column], weights=typical),
            well_known=self.well_known,
        )
        return line if column or values is not None else line.without_sampling(self.spared)
