"""Whether targets are better than a baseline: the settings and the result of `compare`."""

from typing import ClassVar, Literal

from pydantic import Field

from data_schemas.base import Record, Stored, Tabular
from data_schemas.board import StyleFeature
from data_schemas.doubts import Doubt, Fault
from data_schemas.keys import Identity
from data_schemas.placement import NoText, PackSettings, ShownBattle
from data_schemas.spend import Purpose, Usage
from data_schemas.targets import TargetSettings

Verdict = Literal["better", "worse", "same", "unclear"]
Shortfall = Literal["blank", "failed", "refused", "cut_off"]  # ways not to answer


class CompareSettings(PackSettings):
    baseline: TargetSettings | None = None
    targets: tuple[TargetSettings, ...] = ()
    samples: int = Field(500, ge=1, description="Battles for each target, and for the baseline.")
    margin: float = Field(10.0, ge=0, description="A gap within so many points is the same.")
    fail_on: Literal["worse", "not-better"] | None = Field(
        None, description="Exit with status 5 if any target is so."
    )
    no_text: NoText = False


class WinRate(Record):
    """The judge's own preference for the target, with a 95% interval for sampling alone."""

    value: float
    low: float
    high: float


class Slice(Record):
    """Some of the prompts. The gap is the win rate in points, and is not calibrated."""

    by: Literal["category", "language"]
    name: str
    prompts: int
    win_rate: WinRate
    gap: float
    low: float | None
    high: float | None


class Change(Record):
    """A mean count in an answer, or for a shortfall, the share of the prompts."""

    of: StyleFeature | Shortfall
    baseline: float
    target: float


class Regression(Record):
    """Clearly more prompts without a usable answer than the baseline has."""

    kind: Shortfall | Fault | Literal["unanswered"]  # the last is all shortfalls together
    message: str


class Comparison(Record):
    """`gap` is the target's score less the baseline's. A bound is None where there is no limit."""

    model: str
    baseline: str
    verdict: Verdict
    reason: str
    gap: float
    low: float | None
    high: float | None
    win_rate: WinRate
    prompts: int
    prompts_needed: int | None  # for an unclear verdict, if more would settle it
    sampling_share: float | None  # of the gap's variance
    changed: float  # the share of the prompts with different answers, a blank included
    similarity: float | None  # of those: the mean cosine of their word counts
    trusted: bool
    doubts: list[Doubt]
    baseline_doubts: list[Doubt]
    regressions: list[Regression]
    changes: list[Change]
    slices: list[Slice]
    largest_losses: list[ShownBattle]  # these two are empty under `no_text`
    largest_gains: list[ShownBattle]
    identity: Identity


class Comparisons(Stored, Tabular):
    """In the order of the targets."""

    TABLES: ClassVar = {
        "comparisons": ("comparisons",),
        "slices": ("comparisons", "slices"),
        "changes": ("comparisons", "changes"),
    }

    comparisons: list[Comparison]
    failed: bool  # `fail_on` is met
    confidence: float  # behind each verdict: over 95% where there are several
    domain: str | None
    baseline: Identity  # its identity
    judge: Identity
    usage: dict[Purpose, Usage]
    votes: list[str]
    settings: CompareSettings
    autoeval_version: str
    warnings: list[str]
