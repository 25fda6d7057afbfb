"""How a transformers backbone is fine-tuned, and what a run keeps."""

from typing import Literal

from pydantic import Field

from data_schemas.base import Record, Settings, Stored

Precision = Literal["auto", "bf16", "float32"]  # auto: bf16 on a GPU that has it
Tuning = Literal["full", "lora", "head"]

# The peak rates when none is set. That of full tuning is for a backbone of REFERENCE_WIDTH.
LEARNING_RATES: dict[Tuning, float] = {"full": 1e-4, "lora": 2e-4, "head": 1e-3}
REFERENCE_WIDTH = 384
CLIP_RATE_SHARE = 0.1  # its scale, near 100, magnifies every step
LONGEST_DEFAULT_LENGTH = 4096
LONGEST_DEFAULT_INTERVAL = 500


class FineTuneSettings(Settings):
    """Described one by one in docs/training.md."""

    tuning: Tuning = Field("full", description="What is trained.")
    lora_rank: int = Field(16, ge=1)
    max_length: int | None = Field(None, ge=16, description="Tokens read of a conversation.")
    image_splitting: bool | None = None  # None: off for a new head, else as it was trained

    epochs: float = Field(1.0, gt=0, description="Passes over the votes.")
    max_steps: int | None = Field(None, ge=1, description="Stop after this many steps.")
    batch_size: int = Field(16, ge=1, description="Battles a step, over all processes.")
    learning_rate: float | None = Field(None, gt=0, description="The peak rate.")
    offset_learning_rate: float = Field(0.01, ge=0)
    warmup: float = Field(0.1, ge=0, le=1)  # share of the steps
    decay: Literal["linear", "cosine", "constant"] = "linear"
    weight_decay: float = Field(0.01, ge=0)
    max_gradient_norm: float = Field(1.0, gt=0)
    dropout: float = Field(0.0, ge=0, lt=1)
    centring: float = Field(0.001, ge=0)

    checkpoint_every: int | None = Field(None, ge=1)  # steps; each checkpoint is validated
    patience: int = Field(3, ge=1)  # checkpoints
    validation_battles: int = Field(2000, ge=1)

    micro_batch_tokens: int = Field(2048, ge=1)
    gradient_checkpointing: bool = False
    distribution: Literal["ddp", "fsdp"] = "ddp"
    precision: Precision = "auto"
    attention: str | None = None
    trust_remote_code: bool = False


class TokenCounts(Record):
    """What encoding did to the training and validation battles."""

    battles: int
    tokens: int
    cut: int  # battles with a side that was too long
    collapsed: int  # battles whose different texts became the same tokens


class Progress(Record):
    """Where a run stands. The best step is the one with the lowest validation loss."""

    step: int = 0
    best_step: int = 0
    best_loss: float | None = None
    checkpoints_since_best: int = 0


class FineTuned(Record):
    """The saved model: that of `best_step`, or the last when there is no validation split."""

    tie: float
    both_bad: float
    steps: int
    best_step: int
    stopped_early: bool
    validation_loss: float | None
    battles: int
    tokens: int
    cut: int
    collapsed: int
    max_length: int
    learning_rate: float
    precision: Precision
    attention: str


class FineTuneRun(Stored):
    """What a folder is being trained from, so that only the same run may resume in it."""

    backbone: str
    backbone_version: str | None
    data: str
    seed: int
    for_images: bool = False
    offsets: tuple[float, float] | None
    settings: FineTuneSettings
    counts: TokenCounts | None = None
    result: FineTuned | None = None
