"""How a reward model is trained, and the card that a saved one carries."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from data_schemas.base import Record, Seed, Settings, Stored
from data_schemas.finetune import FineTuned, FineTuneSettings
from data_schemas.judges import ReliabilityBin
from data_schemas.reading import ReadSettings

LIGHT = "light"

ArenaKind = Literal["text", "vision", "image", "code"]


class FeatureSettings(Settings):
    """What the light reward model reads."""

    arena: ArenaKind | None = Field(
        None, description="The kind of arena, if not as the votes look."
    )
    features: str | None = Field(
        None, description="A causal language model whose features the light head reads."
    )
    image_encoder: str | None = Field(
        None, description="The frozen model through which the light head sees images."
    )
    run_code: bool = Field(False, description="Let the judge run each answer's code, in a sandbox.")


class TrainSettings(FeatureSettings):
    """Described in docs/training.md."""

    backbone: str = Field(LIGHT, description="light, or a transformers model.")
    reserve: float = Field(0.2, ge=0, lt=1, description="Share of prompts not trained on.")
    hold_out_models: tuple[str, ...] = Field((), description="Models not to train on.")
    hold_out_newest: int = Field(
        0, ge=0, description="Do not train on this many of the newest models."
    )

    source_weights: tuple[Annotated[float, Field(gt=0)], ...] = Field(
        (), description="One for each source of votes."
    )
    half_life_days: float | None = Field(
        None, gt=0, description="Days in which a vote's weight halves."
    )
    frontier_points: float | None = Field(
        None, gt=0, description="Points behind the best at which a weight halves."
    )
    repeat_damping: float = Field(0.5, ge=0, le=1)

    update: str | None = Field(None, description="A trained folder to start from.")
    replay: float = Field(4.0, ge=0, description="Old battles for each new one, in an update.")

    seed: Seed = 0
    reading: ReadSettings = Field(default_factory=ReadSettings)
    fine_tune: FineTuneSettings = Field(default_factory=FineTuneSettings)


class Figures(Record):
    """How well held-out votes were predicted. The first three are about decisive votes."""

    accuracy: float
    log_loss: float
    calibration_error: float
    four_way_log_loss: float


class Slice(Record):
    label: str
    votes: int
    accuracy: float
    length_accuracy: float


class ReliabilityRow(ReliabilityBin):
    outcome: Literal["win", "tie", "both_bad"]


class HeldOut(Record):
    votes: int
    decisive_votes: int
    equal_rewards: int  # decisive votes that count as half right
    model: Figures
    length: Figures
    accuracy_margin: float | None  # half of the 95% interval, clustered by prompt
    reliability: list[ReliabilityRow]
    slices: dict[str, list[Slice]]


class Source(Record):
    name: str
    votes: int
    weight: float
    skipped_rows: int = 0


class Signal(Record):
    """What the votes say that one feature of the light model is worth."""

    name: str
    weight: float  # logits from 0 to 1, such as from failing the tests to passing them
    contribution: float  # the standard deviation of its part of the training responses' rewards


class ModelCard(Stored):
    """What a saved reward model was trained on and how well it did."""

    autoeval_version: str
    backbone: str
    settings: TrainSettings
    sources: list[Source]
    data: str  # digest of the battles and their votes
    training_battles: int
    first_vote: datetime | None
    last_vote: datetime | None
    models: list[str]
    held_out_models: list[str]
    tie: float | None  # the likelihood's parameters; None for an outcome that the votes never use
    both_bad: float | None
    held_out: HeldOut | None
    fine_tuned: FineTuned | None = None
    feature_versions: dict[str, str] = {}  # the exact weights of the light model's frozen encoders
    signals: list[Signal] = []
    files: list[str]
    checksum: str  # of `files`, so that the card cannot describe other weights
    warnings: list[str] = []
