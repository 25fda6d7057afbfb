"""How a model is placed on a board, and what `rank` reports."""

from pydantic import Field, JsonValue

from data_schemas.base import Record, Settings, Stored
from data_schemas.board import BoardRow, Interval, RatingSettings
from data_schemas.targets import TargetSettings


class PlacementSettings(Settings):
    """What `rank` and `backtest` share. Described one by one in docs/ranking.md."""

    judge: str | None = None  # None: the light reward model, trained on the votes
    answers: str | None = None
    min_votes: int = Field(300, ge=1)
    enough_votes: int = Field(1000, ge=1)
    calibration_samples: int = Field(500, ge=20)
    seed: int = Field(0, ge=0)
    rating: RatingSettings = RatingSettings()


class RankSettings(PlacementSettings):
    targets: tuple[TargetSettings, ...] = Field(min_length=1)
    samples: int = Field(500, ge=1)
    multi_turn: bool = False
    max_lost: float = Field(0.2, ge=0, le=0.5)


class CalibrationReport(Record):
    incumbents: list[str]
    skilled: bool  # the judge's scores go with the human ones beyond chance
    verified: bool  # the judge met these incumbents as strangers
    slope: float
    correlation: float | None
    residual_sd: float


class TargetRow(BoardRow):
    """A target on the board. `votes` counts its soft and human votes together."""

    arena: Interval  # the published recipe, whose interval counts sampling noise only
    soft_votes: int
    human_votes: int


class TargetReport(Record):
    model: str
    settings: TargetSettings
    identity: dict[str, JsonValue]
    judge: dict[str, JsonValue]
    battles: int
    prompts: int
    statuses: dict[str, int]  # of the sampled battles
    truncated: int  # answers that reached the token limit
    cut_by_judge: int
    win_rate: float
    calibration: CalibrationReport


class Ranking(Stored):
    """The human board with the targets placed on it, best model first."""

    models: list[TargetRow | BoardRow]
    targets: list[TargetReport]
    votes: list[str]
    settings: RankSettings
    autoeval_version: str
    warnings: list[str]
