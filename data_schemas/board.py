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


class PublishedBoard(Settings):
    """A leaderboard whose scale the scores are given on."""

    file: str
    category: str | None = None  # of Arena's JSON; None is the overall board
    aliases: dict[str, str] = {}  # from a name in the votes to the name on that board


class LinkReport(Record):
    """How the votes' scale was joined to a published board's."""

    board: str
    category: str | None
    shared: list[str]
    unmatched: list[str]  # in the votes, and not on that board
    too_uncertain: list[str]  # on both, with too few votes to link through
    slope: float
    half_width: float  # that linking adds, for a model of average strength
    held_out_error: float | None  # of each shared model, linked through the others
    held_out_coverage: float | None


class Interval(Record):
    """A score with its 95% bounds. A bound is None where the votes set no limit."""

    score: float
    low: float | None
    high: float | None


class BoardRow(Interval):
    model: str
    rank: int = 1  # these three are set once the row stands among others
    best_rank: int = 1
    worst_rank: int = 1
    votes: int
    source: Literal["human", "autoeval", "mixed"] = "human"
    note: str | None = None
    published: float | None = None  # its score on the published board, if that lists it


class Leaderboard(Stored):
    """The human board, best model first."""

    domain: str | None = None
    models: list[BoardRow]
    outcomes: dict[str, int]
    style_coefficients: dict[str, float] = {}
    settings: RatingSettings
    link: LinkReport | None = None
    warnings: list[str] = []
    other_domains: list["Leaderboard"] = []
