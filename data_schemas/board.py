"""How a board is fitted, and what it shows."""

from typing import Literal

from pydantic import Field

from data_schemas.base import Record, Settings, Stored

StyleFeature = Literal["length", "headers", "bold", "lists"]


class Anchor(Settings):
    """Shifts every score so that one model stands at a given value."""

    model: str
    score: float


class RatingSettings(Settings):
    """How votes become scores."""

    reweight: bool = False
    arena_exact: bool = False
    ci: Literal["sandwich", "bootstrap"] = "sandwich"
    bootstrap_rounds: int = Field(100, ge=10)
    ties: Literal["half", "drop"] = "half"
    cluster: Literal["auto", "prompt", "none"] = "auto"
    style_control: bool = False
    style_features: tuple[StyleFeature, ...] = Field(
        ("length", "headers", "bold", "lists"), min_length=1
    )
    anchor: Anchor | None = None
    seed: int = Field(0, ge=0)


class Interval(Record):
    """A score with its 95% bounds. A bound is None where the votes set no limit."""

    score: float
    low: float | None
    high: float | None


class BoardRow(Record):
    model: str
    score: float
    low: float | None
    high: float | None
    rank: int
    best_rank: int
    worst_rank: int
    votes: int
    source: Literal["human", "autoeval", "mixed"] = "human"
    note: str | None = None


class Leaderboard(Stored):
    """The human board, best model first."""

    models: list[BoardRow]
    outcomes: dict[str, int]
    style_coefficients: dict[str, float] = {}
    settings: RatingSettings
    warnings: list[str] = []
