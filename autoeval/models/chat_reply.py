"""Reading a chat completion, as the different servers write it."""

import json
import math
import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_validator

from autoeval.data.conversations import reasoning_in
from autoeval.errors import brief
from autoeval.runtime.keys import keyless
from data_schemas.targets import Response

# JSON can spell half of a surrogate pair, which UTF-8 cannot hold.
_Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="replace").decode())]

_AT_EACH_END = 8  # tokens whose alternatives are kept
_MOST_TOKENS = 2**21  # past any model's context

# Endings, in lower case. Any other is a failure.
_WHOLE = {"", "stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete"}
_CUT = {"length", "max_tokens", "model_length", "model_context_window_exceeded"}
_FILTERED = re.compile(
    r"content.?filter|safety|recitation|blocklist|prohibited|spii|sensitive|refusal|guardrail|toxic"
)


def _count(given: Any) -> int | None:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < float(given) <= _MOST_TOKENS:
            return math.ceil(float(given))
    return None


Count = Annotated[int | None, BeforeValidator(_count)]  # of tokens; None if it cannot be true


class _Part(BaseModel, extra="allow"):  # reasoning has keys of its own
    type: str
    text: _Text = ""


class _Message(BaseModel):
    content: _Text | list[_Part] | None = None
    refusal: _Text | None = None
    reasoning: _Text | None = None
    reasoning_content: _Text | None = None
    tool_calls: list[Any] | None = None
    function_call: Any = None


class _Token(BaseModel):
    token: _Text
    logprob: float | None = None
    top_logprobs: list["_Token"] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Choice(BaseModel):
    logprobs: _Logprobs | None = None
    message: _Message = _Message()
    finish_reason: str | None = None
    error: Any = None

    def ending(self) -> str:
        calls = self.message.tool_calls or self.message.function_call
        return "tool_calls" if calls else "error" if self.error else self.finish_reason or ""


class _Usage(BaseModel):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    completion_tokens_details: Any = None

    def counts(self) -> dict[str, Any]:
        """Some servers count reasoning only in the total."""
        shown, details = self.completion_tokens or 0, self.completion_tokens_details
        completion = max(shown, (self.total_tokens or 0) - (self.prompt_tokens or 0))
        hidden = _count(details.get("reasoning_tokens")) if isinstance(details, dict) else None
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": completion or None,
            "reasoned": bool(hidden or (self.prompt_tokens and 0 < shown < completion)),
        }


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage = _Usage()
    error: Any = None

    @field_validator("usage", mode="before")
    @classmethod
    def _of_any_shape(cls, usage: object) -> object:
        """An answer that is paid for is not lost over its bill."""
        return usage if isinstance(usage, dict) else {}


def read_reply(body: str) -> Response:
    try:
        completion = _Completion.model_validate(json.loads(body))
    except (ValueError, RecursionError):
        return Response(status="error", error="the reply is not a chat completion")
    message, usage = completion.choices[0].message, completion.usage.counts()
    said = "error" if completion.error else completion.choices[0].ending()
    if (ending := said.strip().lower()) not in _WHOLE | _CUT:
        return Response(
            status="filtered" if _FILTERED.search(ending) else "error",
            error=f"the server ended the answer with {brief(keyless(said))!r}",
            **usage,
        )
    content, thoughts = message.content, None
    if isinstance(content, list):
        thoughts = reasoning_in(list(map(dict, content))) or None
        content = "".join(part.text for part in content if part.type == "text")
    logprobs = completion.choices[0].logprobs
    tokens = (logprobs and logprobs.content) or []
    return Response(
        # A refusal in the model's own words is an answer: a voter would have seen it.
        text=content or message.refusal or "",
        reasoning=message.reasoning or message.reasoning_content or thoughts,
        truncated=ending in _CUT,
        first_tokens=_alternatives(tokens[:_AT_EACH_END]),
        last_tokens=_alternatives(tokens[-_AT_EACH_END:]),
        **usage,
    )


def _alternatives(tokens: list[_Token]) -> list[tuple[str, dict[str, float]]] | None:
    if not tokens:
        return None
    return [
        (
            chosen.token,
            {
                other.token: min(other.logprob, 0.0)
                for other in (chosen, *(chosen.top_logprobs or []))
                if other.logprob is not None and math.isfinite(other.logprob)
            },
        )
        for chosen in tokens
    ]
