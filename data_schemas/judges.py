"""How a judge is named and run."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, WithJsonSchema

from data_schemas.base import Record, Settings
from data_schemas.finetune import Precision
from data_schemas.targets import Arguments, Text

Readout = Literal["verdict", "verdict_ab", "likert"]
ReferenceFree = Literal["sum", "avg", "norm"]
ScoringPrecision = Precision | Literal["int8"]
Ability = Literal["votes", "rewards", "inspection"]


def judge_name(judge: Any) -> str:
    """How a judge is recorded: as it was named, or a Python object by its import path."""
    if isinstance(judge, str):
        return judge
    named = judge if hasattr(judge, "__qualname__") else type(judge)
    return f"python:{named.__module__}:{named.__qualname__}"


# A name such as "rm:MODEL", or a Python object.
JudgeSpec = Annotated[
    Any,
    PlainSerializer(judge_name, when_used="json-unless-none"),
    WithJsonSchema({"type": ["string", "null"]}),
]


class JudgeSettings(Settings):
    """Described one by one in docs/judges.md. One that is not set has its kind's default."""

    revision: Text | None = None
    max_length: int | None = Field(None, ge=16)
    trust_remote_code: bool | None = None
    run_code: bool | None = None
    precision: ScoringPrecision | None = None
    engine: Literal["transformers", "vllm"] | None = None
    engine_args: Arguments | None = None

    reference: Text | None = None
    reference_free: ReferenceFree | None = None

    readout: Readout | None = None
    labels: tuple[Text, ...] | None = Field(None, min_length=2)
    prompt: Text | None = None  # text, or a file

    base_url: Text | None = None
    api_key_env: Text | None = None
    temperature: float | None = Field(None, ge=0)
    max_tokens: int | None = Field(None, ge=1)
    extra_body: Arguments | None = None
    concurrency: int | None = Field(None, ge=1)
    retries: int | None = Field(None, ge=0)
    timeout: float | None = Field(None, gt=0)


class JudgmentCheck(Record):
    """Whether a generative judge means to give a verdict at the place where one is read."""

    position: int  # from the end of the judging prompt
    validated: bool  # the confidence is at least a half
    confidence: float  # share of items whose likeliest next token is a verdict
    k: int  # items tried
    verdict_token_ids: list[int]
    note: str


class ReliabilityBin(Record):
    """Among cases that were given about this probability, how often they came true."""

    predicted: float
    observed: float
    cases: int


class Reliability(Record):
    """How a judge's votes compare with decisive human votes on the same battles."""

    votes: int
    accuracy: float
    bins: list[ReliabilityBin]  # each vote is two cases, one for each side
