"""How a model is placed on a board, and what `rank` reports."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field, field_validator, model_validator

from data_schemas.base import WITH_DOUBTS, Record, Seed, Settings, Stored, Tabular
from data_schemas.board import BoardRow, Interval, LinkReport, PublishedBoard, RatingSettings
from data_schemas.domains import Domains
from data_schemas.doubts import Control, Fault
from data_schemas.judges import JudgeSettings, JudgeSpec, Reliability
from data_schemas.keys import Identity
from data_schemas.messages import Conversation
from data_schemas.reading import ReadSettings
from data_schemas.signals import SignalPart, SignalSkill
from data_schemas.spend import Purpose, SpendSettings, Usage
from data_schemas.targets import TargetSettings
from data_schemas.training import ArenaKind

NoText = Annotated[
    bool, Field(description="Leave prompts and responses out of the report and JSON.")
]


class PlacementSettings(Settings):
    """What `rank`, `pack` and `backtest` share. Described in docs/ranking.md."""

    judge: JudgeSpec = Field(
        None, description="The judge, if not the light model trained on the votes."
    )
    other_judges: tuple[JudgeSpec, ...] = ()  # also all but the first of a list given as `judge`
    judge_settings: JudgeSettings = Field(default_factory=JudgeSettings)
    signals: tuple[str, ...] = Field(
        (), description="A table of models by numbers, such as benchmark scores."
    )
    signal_aliases: dict[str, str] = {}  # from a model's name here to its name in those
    resemblance: bool = Field(
        True, description="Leave out the signal of whose answers a model's answers resemble."
    )
    board: PublishedBoard | None = None
    arena: ArenaKind | None = Field(
        None, description="The default judge's kind of arena, if not as the votes look."
    )
    answers: str | None = Field(
        None, description="The incumbents' responses, for votes that have no text."
    )
    families: str | None = Field(
        None, description="A table of model and family. By default, guessed from names."
    )
    domains: Domains = ()
    opponents: tuple[TargetSettings, ...] = Field(
        (), description="Incumbents that answer your own prompts."
    )
    min_votes: int = Field(
        0,
        ge=0,
        description="Votes that a model needs to be calibrated on. With 0, each counts by how well "
        "its score is known.",
    )
    enough_votes: int = Field(1000, ge=1, description="Human votes that replace the judge.")
    calibration_samples: int = Field(
        0,
        description="Battles judged for each incumbent, from 20. With 0, as many of 500 as narrow "
        "the interval.",
    )
    seed: Seed = 0
    workers: int | None = Field(
        None,
        ge=1,
        description="Generate and score on this many Ray workers, here or at RAY_ADDRESS.",
    )
    reading: ReadSettings = Field(default_factory=ReadSettings)
    rating: RatingSettings = Field(default_factory=RatingSettings)
    spend: SpendSettings = Field(default_factory=SpendSettings)

    @field_validator("calibration_samples")
    @classmethod
    def _enough_to_calibrate(cls, battles: int) -> int:
        if battles and battles < 20:
            raise ValueError("it takes 20 or more, or 0 to let the run choose")
        return battles

    @model_validator(mode="before")
    @classmethod
    def _one_or_several(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("judge"), list | tuple):
            first, *others = values["judge"] or [None]
            values = values | {"judge": first, "other_judges": others}
        if isinstance(values, dict) and isinstance(
            files := values.get("signals"), str | Path | list | tuple
        ):
            listed = [files] if isinstance(files, str | Path) else files
            values = values | {"signals": [str(f) if isinstance(f, Path) else f for f in listed]}
        return values


class PackSettings(PlacementSettings):
    samples: int = Field(2000, ge=1, description="Battles kept for targets.")
    multi_turn: bool = Field(
        False, description="Also sample conversations; generate their last turn."
    )


class SamplingSettings(PackSettings):
    """What `rank` and `nightly` share."""

    samples: int = Field(500, ge=1, description="Battles for each target.")
    stop_early: bool = Field(
        False, description="Stop sampling once more would not narrow the interval."
    )
    max_lost: float = Field(
        0.2, ge=0, le=0.5, description="Give no score if a larger share of answers fail."
    )
    no_text: NoText = False


class RankSettings(SamplingSettings):
    targets: tuple[TargetSettings, ...] = ()
    top_k: int = Field(3, ge=1, description="For each candidate's P(top k).")


class CalibrationReport(Record):
    incumbents: list[str]
    skilled: bool  # it places held-out families better than no judge does, beyond chance
    verified: bool  # these incumbents were held out of their judge's training
    slope: float
    correlation: float | None
    residual_sd: float
    families: dict[str, str] = {}  # of each model that the interval rests on
    controls: list[Control] | None = None  # None: the pack or result is of format 1
    signals: list[SignalSkill] = []  # the first is the judge of `slope` and `correlation`
    pooled: float = 0.0  # the share of the estimate that is from all signals, and not its line

    @property
    def has_say(self) -> bool:
        """Whether an estimate is more than the incumbents' mean."""
        return bool(self.slope or self.pooled)


class TargetRow(BoardRow):
    """A target on the board."""

    arena: Interval  # the published recipe, whose interval counts sampling noise only
    soft_votes: int
    human_votes: int
    sampling_share: float | None  # of the interval's variance; None once human votes have a part


class Neighbour(Record):
    model: str
    rank: int
    score: float


class CheckedEstimate(Record):
    """An incumbent, placed through a calibration without its family, beside its human score."""

    model: str
    estimate: Interval
    live: Interval


class ShownBattle(Record):
    """Each conversation ends with that side's response; before it they are the same."""

    opponent: str
    vote: float  # P(the target wins)
    target_side: Conversation
    opponent_side: Conversation
    fault: Fault | None = None  # of the target's answer


SHOWN_BATTLES = ("best_battles", "worst_battles", "doubted_battles")  # the fields with users' text


class TargetReport(Record):
    model: str
    settings: TargetSettings
    identity: Identity
    judge: Identity
    battles: int
    prompts: int
    statuses: dict[str, int]  # of the sampled battles
    truncated: int  # answers that reached the token limit
    cut_by_judge: int
    win_rate: float  # its own failures count as losses
    calibration: CalibrationReport
    extrapolated: bool  # the judge puts it outside the incumbents' range
    link_extrapolated: bool  # it is outside the range of the models that link the two boards
    seen_in_training: bool
    neighbours: list[Neighbour] = []  # on the published board, best first
    incumbents: list[CheckedEstimate]  # empty when the judge is not calibrated
    reliability: Reliability | None  # on the incumbents' battles
    best_battles: list[ShownBattle]  # these three are empty under `no_text`
    worst_battles: list[ShownBattle]
    doubted_battles: list[ShownBattle] = []
    family: str | None = None
    signals: list[SignalPart] = []
    other_judges: list[Identity] = []
    unchecked: list[Fault | Literal["controls"]] = list(get_args(Fault))  # all, in format 1


class Candidate(Record):
    model: str
    p_best: float
    p_top_k: float


class Gap(Record):
    """How far one candidate is above another, with its paired 95% interval."""

    better: str
    worse: str
    gap: float
    low: float
    high: float
    resolved: bool  # the interval is clear of zero
    sampling_share: float | None


class Shortlist(Record):
    top_k: int
    candidates: list[Candidate]
    gaps: list[Gap]


class Ranking(Stored, Tabular):
    """The human board with the targets placed on it, best model first."""

    TABLES: ClassVar = {
        "models": ("models",),
        "candidates": ("shortlist", "candidates"),
        "gaps": ("shortlist", "gaps"),
    }

    format_version: int = WITH_DOUBTS
    domain: str | None = None
    models: list[TargetRow | BoardRow]
    targets: list[TargetReport]
    shortlist: Shortlist | None  # None unless two targets have a rank
    link: LinkReport | None
    usage: dict[Purpose, Usage]  # of this run alone: what the store already held is free
    votes: list[str]
    settings: RankSettings
    autoeval_version: str
    warnings: list[str]
    other_domains: list["Ranking"] = []


class PromptExport(Stored):
    """Where the prompts of a split run were written."""

    file: str
    prompts: int
    warnings: list[str]
    batch: bool = False  # they are requests in OpenAI's Batch format
