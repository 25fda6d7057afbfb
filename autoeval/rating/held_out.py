"""The calibrator on incumbents that it was not fitted to, a family at a time."""

from collections.abc import Iterator

import numpy as np

from autoeval.rating.calibrator import MIN_INCUMBENTS, Calibrator, Estimate, SignalTable, calibrate

_SKILL = 1.0  # n log of the ratio of held-out squared errors; under 1 blind judge in 20 passes


def has_skill(table: SignalTable) -> bool:
    """Whether the signals beat "no judge" on held-out families, by more than chance."""
    errors = np.zeros(2)
    for at, fit in _held_out_fits(table):
        errors += (table.human[at] - [fit.centre(table.row(at)), fit.human_mean]) ** 2
    with_signals, without = errors
    return bool(with_signals * np.exp(_SKILL / len(table.human)) < without)


def held_out(table: SignalTable) -> list[Estimate]:
    """Each model, as the calibrator that is fitted without its family places it."""
    fits = dict(_held_out_fits(table))
    return [fits[at].predict(table.row(at)) for at in range(len(table.human))]


def _held_out_fits(table: SignalTable) -> Iterator[tuple[int, Calibrator]]:
    """A family that would leave too few others to fit is held out a model at a time."""
    labels = np.array(table.families)
    for family in dict.fromkeys(table.families):
        members = np.flatnonzero(labels == family)
        whole = len(labels) - len(members) >= MIN_INCUMBENTS - 1
        for group in [members] if whole else members[:, None]:
            fit = calibrate(table.only(~np.isin(np.arange(len(labels)), group)))
            yield from ((int(at), fit) for at in group)
