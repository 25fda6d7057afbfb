"""What looking inside a judge gives."""

from typing import Literal

from data_schemas.base import Record, Stored
from data_schemas.keys import Identity

Instrument = Literal["tokens", "layers", "depth", "attribution", "patching", "gradients", "hvp"]

# invariant: compares between models. covariant: only once their bases are aligned. raw: not at all.
Gauge = Literal["invariant", "covariant", "raw"]


class Reading(Record):
    instrument: Instrument
    gauge: Gauge
    trust: Literal["exploratory", "calibrated"]  # calibrated once it has found a planted rule
    labels: list[str]
    values: list[float]


class PlantedCheck(Record):
    """Whether each instrument found the rule that was planted in a tiny trained model."""

    held_out_accuracy: float  # of that model, on topics that it was not trained on
    found: dict[Instrument, bool]


class Inspection(Stored):
    judge: Identity
    rewards: dict[str, float]  # of "chosen" and "rejected"
    readings: dict[str, Reading]
    check: PlantedCheck | None
    warnings: list[str]
