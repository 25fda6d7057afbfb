"""Signals: all that is known of a model besides its human votes, and the part that each plays."""

from typing import Literal

from data_schemas.base import Record
from data_schemas.board import Interval

SignalKind = Literal["judge", "answers", "file"]


class NamedSignal(Record):
    name: str  # a judge's, a column's, or "resemblance"
    kind: SignalKind


class SignalSkill(NamedSignal):
    incumbents: int  # that have it
    earned: bool  # it foretells the human scores of held-out families; otherwise it has no weight


class SignalPart(NamedSignal):
    """One signal's part in one model's estimate, before human votes and failed answers."""

    value: float | None  # in its own unit; None for a blank
    alone: Interval | None  # None for a blank, or a signal that has not earned a weight
    weight: float  # from 0 to 1; what the weights leave is on the incumbents' mean
    without: Interval  # from the other signals
    narrowing: float  # points that it takes off the half-width
