"""How a target model is run, and what it gives back."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from data_schemas.base import Record, Settings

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


Arguments = dict[str, Annotated[JsonValue, AfterValidator(_without_null)]]
Text = Annotated[str, Field(min_length=1)]


class TargetSettings(Settings):
    """One model to place. Results record all of this, so no secret belongs in it."""

    model: str  # vllm:MODEL, hf:MODEL, api:MODEL, diffusers:MODEL or file:PATH
    name: Text | None = None
    temperature: float = Field(0.7, ge=0)
    top_p: float = Field(1.0, gt=0, le=1)
    max_tokens: int = Field(4096, ge=1)
    seed: int = Field(0, ge=0)
    system_prompt: Text | None = None
    reasoning_tags: tuple[Text, Text] = ("<think>", "</think>")
    revision: Text | None = None  # for a server, a label to change when its weights change
    chat_template: Text | None = None  # Jinja text, or the path of a file
    chat_template_args: Arguments = {}
    lora: Text | None = None
    trust_remote_code: bool = False
    engine_args: Arguments = {}  # for vLLM's LLM, or for from_pretrained
    processor_args: Arguments = {}  # for a vision model's processor
    pipeline_args: Arguments = {}  # for each call of a diffusers pipeline
    batch_size: int = Field(8, ge=1)
    base_url: Text | None = None
    api_key_env: Text | None = None  # the variable's name, never the key
    extra_body: Arguments = {}
    concurrency: int = Field(8, ge=1)
    retries: int = Field(4, ge=0)
    timeout: float = Field(600.0, gt=0)  # seconds for one request


class Response(Record):
    """A target's answer to one context. `text` is empty unless the status is "ok"."""

    status: Status = "ok"
    text: str = ""
    image: str | None = None  # a data URL, from a target that draws
    reasoning: str | None = None
    truncated: bool = False  # cut at the token limit
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    # For a judge: its last few tokens, each with the log-probabilities of its alternatives.
    last_tokens: list[tuple[str, dict[str, float]]] | None = None
    error: str | None = None
