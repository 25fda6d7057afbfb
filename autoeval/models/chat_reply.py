"""Reading a chat completion, as the different servers write it."""

import json
import math
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from data_schemas.targets import Response

# JSON can spell half of a surrogate pair, which UTF-8 cannot hold.
_Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="replace").decode())]

_AT_EACH_END = 8  # tokens whose alternatives are kept


class _Part(BaseModel):
    type: str
    text: _Text = ""


class _Message(BaseModel):
    content: _Text | list[_Part] | None = None
    refusal: _Text | None = None
    reasoning: _Text | None = None
    reasoning_content: _Text | None = None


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


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None

    def counts(self) -> dict[str, Any]:
        """Some servers count reasoning only in the total."""
        beyond_prompt = (self.total_tokens or 0) - (self.prompt_tokens or 0)
        completion = max(self.completion_tokens or 0, beyond_prompt) or self.completion_tokens
        return {"prompt_tokens": self.prompt_tokens, "completion_tokens": completion}


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


def read_reply(body: str) -> Response:
    try:
        completion = _Completion.model_validate(json.loads(body))
    except (ValueError, RecursionError):
        return Response(status="error", error="the reply is not a chat completion")
    message, ending = completion.choices[0].message, completion.choices[0].finish_reason
    usage = (completion.usage or _Usage()).counts()
    if ending == "content_filter":
        return Response(status="filtered", error="the provider's filter ended the answer", **usage)
    if ending in ("abort", "error"):
        return Response(
            status="error", error=f"the server ended the answer with {ending!r}", **usage
        )
    content = message.content
    if isinstance(content, list):
        content = "".join(part.text for part in content if part.type == "text")
    logprobs = completion.choices[0].logprobs
    tokens = (logprobs and logprobs.content) or []
    return Response(
        # A refusal in the model's own words is an answer: a voter would have seen it.
        text=content or message.refusal or "",
        reasoning=message.reasoning or message.reasoning_content,
        truncated=ending == "length",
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
