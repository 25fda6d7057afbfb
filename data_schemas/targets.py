"""How a target model is run, and what it gives back."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    PlainSerializer,
    WithJsonSchema,
    model_validator,
)

from data_schemas.base import Record, Settings, import_path
from data_schemas.keys import without_keys

Status = Literal[
    "ok",
    "too_long",  # the prompt leaves no room for an answer
    "empty",
    "unfinished_reasoning",
    "filtered",  # blocked by the provider
    "missing",  # not among the recorded answers
    "error",  # the request failed; the next run tries again
]


def _without_null(value: JsonValue) -> JsonValue:
    if value is None:
        raise ValueError("null cannot be kept in a TOML file; leave the key out")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _without_null(item)
    return value


Arguments = Annotated[
    dict[str, Annotated[JsonValue, AfterValidator(_without_null)]],
    PlainSerializer(without_keys, dict[str, JsonValue], when_used="json"),
]
Text = Annotated[str, Field(min_length=1)]


TABLE, MODEL = "<table>", "<model>"
THINK_TAGS = ("<think>", "</think>")


def target_spec(model: Any) -> str:
    """How a target is recorded: as it was named, or a Python object by its kind."""
    if isinstance(model, str):
        return model
    if hasattr(model, "itertuples") or hasattr(model, "collect_schema"):  # pandas or polars
        return TABLE
    if isinstance(model, tuple) and len(model) == 2:
        return MODEL
    if callable(model) and not hasattr(model, "generate"):
        return import_path(model)
    raise ValueError('give a name such as "hf:MODEL", a function, a table, or (model, tokenizer)')


# A name such as "hf:MODEL", or a Python object.
TargetSpec = Annotated[
    Any,
    AfterValidator(lambda model: (target_spec(model), model)[1]),
    PlainSerializer(target_spec),
    WithJsonSchema({"type": "string"}),
]


class TargetSettings(Settings):
    """One model to place. Results record all of this, but for any key among the arguments."""

    model: TargetSpec = Field(description="A model to place.")
    name: Text | None = Field(None, description="Its name on the board.")
    temperature: float = Field(0.7, ge=0, description="0 is greedy.")
    top_p: float = Field(1.0, gt=0, le=1, description="Nucleus sampling.")
    max_tokens: int = Field(
        4096,
        ge=1,
        description="The longest answer, with its reasoning. Unset, a thinking model gets 32768.",
    )
    seed: int = Field(0, ge=0, description="Fixes its sampling alone, in place of --seed.")
    system_prompt: Text | None = Field(None, description="Put before every prompt.")
    reasoning_tags: tuple[Text, Text] = Field(
        THINK_TAGS, description="The tags around its reasoning, if of no known format."
    )
    revision: Text | None = Field(
        None,
        description="A hub branch, tag or commit. For api: or python:, a label of its weights.",
    )
    chat_template: Text | None = Field(None, description="Jinja text, or a file.")
    chat_template_args: Arguments = Field({}, description="Arguments for the template.")
    lora: Text | None = Field(None, description="An adapter's folder or hub name.")
    trust_remote_code: bool = Field(False, description="Run the model's own Python code.")
    engine_args: Arguments = Field({}, description="For vLLM's LLM, or for from_pretrained.")
    processor_args: Arguments = Field({}, description="For a vision model's processor.")
    pipeline_args: Arguments = Field({}, description="For each call of the pipeline.")
    batch_size: int = Field(8, ge=1, description="Prompts at once.")
    base_url: Text | None = Field(None, description="The server of api: models.")
    api_key_env: Text | None = Field(None, description="The variable that holds the server's key.")
    extra_body: Arguments = Field({}, description="Added to each request.")
    concurrency: int = Field(8, ge=1, description="Requests at once.")
    retries: int = Field(4, ge=0, description="Further tries after a passing fault.")
    timeout: float = Field(600.0, gt=0, description="Seconds for each try of a request.")

    @model_validator(mode="before")
    @classmethod
    def _from_the_model_alone(cls, values: Any) -> Any:
        return values if isinstance(values, dict | Settings) else {"model": values}


class Response(Record):
    """A target's answer to one context. `text` is empty unless the status is "ok"."""

    status: Status = "ok"
    text: str = ""
    image: str | None = None  # a data URL, from a target that draws
    reasoning: str | None = None
    truncated: bool = False  # cut at the token limit
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    # For a judge: its first and last few tokens, each with its alternatives' log-probabilities.
    first_tokens: list[tuple[str, dict[str, float]]] | None = None
    last_tokens: list[tuple[str, dict[str, float]]] | None = None
    error: str | None = None
    reasoned: bool = False  # by the server's count of tokens, whether or not it shows the reasoning
    strange_tokens: bool = False  # special tokens of no known use stood inside the text
    unmarked: bool = False  # it began with the label of reasoning, whose markers may be gone
    changed: list[str] = []  # the settings that did not have their default: refused, or raised
