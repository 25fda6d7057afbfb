"""How a judge is named and run."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, WithJsonSchema

from data_schemas.base import Record, Settings, import_path
from data_schemas.finetune import Precision
from data_schemas.targets import Arguments, Text

Readout = Literal["verdict", "verdict_ab", "likert", "rubric"]
ReferenceFree = Literal["sum", "avg", "norm"]
ScoringPrecision = Precision | Literal["int8"]
Ability = Literal["votes", "rewards", "inspection"]


def judge_name(judge: Any) -> str:
    """How a judge is recorded: as it was named, or a Python object by its import path."""
    if isinstance(judge, str):
        return judge
    if isinstance(judge, Path):  # a folder must not come back as the judge of its name
        return f"./{judge}" if str(judge) in ("length", "random") else str(judge)
    return import_path(judge)


# A name such as "rm:MODEL", or a Python object.
JudgeSpec = Annotated[
    Any,
    PlainSerializer(judge_name, when_used="json-unless-none"),
    WithJsonSchema({"type": ["string", "null"]}),
]


class JudgeSettings(Settings):
    """Described in docs/judges.md. One that is not set has its kind's default."""

    revision: Text | None = Field(
        None, description="A hub branch, tag or commit. For a server, a label of its weights."
    )
    max_length: int | None = Field(None, ge=16, description="Tokens that it reads.")
    trust_remote_code: bool | None = Field(None, description="Run the model's own Python code.")
    run_code: bool | None = Field(None, description="Let it run each answer's code, in a sandbox.")
    precision: ScoringPrecision | None = Field(
        None, description="Its arithmetic. int8 is for a CPU."
    )
    engine: Literal["transformers", "vllm"] | None = Field(None, description="What runs it.")
    engine_args: Arguments | None = Field(None, description="For vLLM's LLM.")

    reference: Text | None = Field(None, description="The model that it was trained from.")
    reference_free: ReferenceFree | None = Field(
        None, description="The reward without a reference."
    )

    readout: Readout | None = Field(
        None, description="How its logits become a score. api: takes only rubric."
    )
    labels: tuple[Text, ...] | None = Field(
        None, min_length=2, description="Its verdict words, such as Yes,No, or grades, worst first."
    )
    prompt: Text | None = Field(None, description="The judging prompt, or its file.")

    base_url: Text | None = Field(None, description="The judge's own server.")
    api_key_env: Text | None = Field(None, description="The variable that holds that server's key.")
    temperature: float | None = Field(
        None, ge=0, description="Of its sampling. By default, 0: greedy."
    )
    max_tokens: int | None = Field(None, ge=1, description="The longest reply.")
    extra_body: Arguments | None = Field(None, description="Added to each request.")
    concurrency: int | None = Field(None, ge=1, description="Requests at once.")
    retries: int | None = Field(None, ge=0, description="Further tries after a passing fault.")
    timeout: float | None = Field(None, gt=0, description="Seconds for a request.")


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
