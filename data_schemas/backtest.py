"""How a backtest is run, and what it reports."""

from datetime import date
from typing import Literal

from pydantic import Field

from data_schemas.base import WITH_DOUBTS, Record, Stored, Tabular
from data_schemas.board import Interval
from data_schemas.doubts import Doubt
from data_schemas.judges import Reliability
from data_schemas.keys import Identity
from data_schemas.placement import PlacementSettings
from data_schemas.signals import NamedSignal, SignalPart
from data_schemas.spend import Purpose, Usage

Form = Literal[
    "each model held out",
    "each family held out",
    "forward in time",
    "time split",
    "approximate time split",
]


class BacktestSettings(PlacementSettings):
    """Which models are held out, and how each is placed. See docs/method.md."""

    samples: int | None = Field(None, ge=1, description="Battles a model. By default, all.")
    split: Literal["model", "family", "forward"] = Field(
        "model", description="Hide with each model: nothing, its family, or all that are not older."
    )
    cutoff: date | None = Field(
        None, description="Place the models first seen after this day, in UTC."
    )
    released: str | None = Field(
        None, description="A file of model and released, for votes without dates."
    )
    human_votes: int = Field(
        0, ge=0, description="Also combine each estimate with this many human votes."
    )


class Agreement(Record):
    """How estimates compare with live scores. Shares run from 0 to 1; None means not measurable."""

    spearman: float | None
    kendall: float | None
    mae: float
    bias: float
    coverage: float
    top_coverage: float  # among the strongest quarter
    half_width: float | None  # None when an interval is open
    interval_score: float | None
    inside_live: float
    h2h_5: float | None
    h2h_10: float | None
    h2h_15: float | None
    separability: float | None
    brier: float | None
    uncertainty: dict[str, tuple[float, float]]  # 95% bounds of the headline figures


class FusedAgreement(Agreement):
    human_only_mae: float


class SignalAgreement(NamedSignal):
    """One signal beside the combination, over the models that it gave an estimate for."""

    models: int = 0
    alone: Agreement | None = None  # None if it gave none; so are the two errors
    combined_mae: float | None = None
    without_mae: float | None = None  # of the other signals
    weight: float = 0.0  # its mean


class HeldOutModel(Interval):
    """The calibrated estimate of one model, on the live board's scale."""

    model: str
    informed: bool  # False where the judge had no say, and the estimate is the incumbents' mean
    verified: bool  # the incumbents were held out of their judge's training
    live: Interval
    arena: Interval
    no_judge: Interval
    fused: Interval | None
    human_only: Interval | None
    soft_votes: int
    votes: int
    family: str | None = None
    trusted: bool = True
    doubts: list[Doubt] = []
    signals: list[SignalPart] = []


class Backtest(Stored, Tabular):
    format_version: int = WITH_DOUBTS
    domain: str | None = None
    form: Form
    replay: bool
    models: list[HeldOutModel]
    arena: Agreement
    calibrated: Agreement
    no_judge: Agreement
    length: Agreement | None  # the length judge, calibrated; None without text
    fused: FusedAgreement | None
    reliability: Reliability | None  # None in a replay, whose battles nobody voted on
    signals: list[SignalAgreement] = []
    judge: Identity
    other_judges: list[Identity] = []
    usage: dict[Purpose, Usage]
    votes: list[str]
    settings: BacktestSettings
    autoeval_version: str
    warnings: list[str]
    other_domains: list["Backtest"] = []
