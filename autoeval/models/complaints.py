"""What a server's refusal means, in the words of the different providers."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Self

from autoeval.errors import brief
from data_schemas.targets import Response

NO_QUOTA = "insufficient_quota"

_OVERFLOW = (
    r"context_length_exceeded|context (length|size|window)|maximum model length|max_model_len"
    r"|tokens'? is too large|prompt is too long|input token count .* exceeds"
    r"|max_new_tokens. must be <="
)
_MODERATED = (
    r"content.?(policy|filter|management)|invalid_prompt|moderat|\bflagged\b|guardrail"
    r"|data.?inspection.?failed|content exists risk|prohibited_content|safety.(system|check)"
    r"|usage (guidelines|polic)|inappropriate|sensitive content"
)
_BAD_KEY = (
    r"(invalid|incorrect|expired|missing|no)\W(\w+\W){0,2}api.?key|api.?key\W?(is\W)?"
    r"(not valid|invalid|expired|not found)"
)
_NO_RIGHT = r"key|token|auth|credential|forbidden|permission|access|allowed|country|region|\A\W*\Z"
_NO_CREDIT = rf"{NO_QUOTA}|credit balance is too low|insufficient (balance|credits)"
_NO_SUCH_MODEL = r"model_not_found|invalid.model|not a valid model|model not exist"
_UNKNOWN_FIELD = (
    r"unsupported.(parameter|value)|unknown.(parameter|name|field)|unrecognized request argument"
    r"|extra_forbidden|extra inputs"
)
_OBJECTION = (
    rf"{_UNKNOWN_FIELD}|unsupported|deprecated|invalid (?!request)|\bonly\b|\bmust\b|\bcannot\b"
    r"|n[o']t (\w+ ){0,2}(support|allow|enabled|permitted|available|accept)|range|maximum|should be"
)
_ECHOES = ("flagged_input", "input")
_SHORTEST_ECHO = 12  # characters


class Complaint(NamedTuple):
    """A refusal without what it repeats of the request, which may hold any of the words."""

    status: int
    text: str

    @classmethod
    def of(cls, status: int, body: str, sent: Iterable[str] = ()) -> Self:
        """A gateway may pass a refusal on with the status 200, and the true one inside."""
        with suppress(ValueError, RecursionError):
            fields = _without_echoes(json.loads(body))
            body = json.dumps(fields, ensure_ascii=False).encode(errors="replace").decode()
            match status, fields:
                case 200, {"error": {"code": int(code)}} if 400 <= code < 500:
                    status = code
        for text in sent:
            if len(text) >= _SHORTEST_ECHO:
                body = body.replace(json.dumps(text, ensure_ascii=False)[1:-1], "[the prompt]")
        return cls(status, body)

    @property
    def detail(self) -> str:
        return f"HTTP {self.status}: {brief(self.text)}"

    @property
    def is_moderation(self) -> bool:
        return self.status in (400, 403, 422, 451) and self._says(_MODERATED)

    @property
    def is_overflow(self) -> bool:
        too_large = self.status == 413 and not self._says("rate.?limit|per minute")
        return too_large or (self.status in (400, 422) and self._says(_OVERFLOW))

    @property
    def refuses_key(self) -> bool:
        """A 403 that speaks of no key or right may be about this one prompt."""
        if self.status == 403:
            return self._says(_NO_RIGHT)
        return self.status == 401 or (self.status == 400 and self._says(_BAD_KEY))

    @property
    def wants_credit(self) -> bool:
        return self.status == 402 or self._says(_NO_CREDIT)

    @property
    def lacks_model(self) -> bool:
        return self.status in (404, 405) or self._says(_NO_SUCH_MODEL)

    @property
    def knows_no_field(self) -> bool:
        return 400 <= self.status < 500 and self._says(_UNKNOWN_FIELD)

    def names(self, field: str) -> bool:
        """In any of its spellings: top_p, topP, top-p."""
        spelt = "[_ -]?".join(map(re.escape, field.split("_")))
        spelt = spelt.replace("logprobs", "log[_ -]?prob(?:abilitie)?s")
        return self.status in (400, 403, 422) and self._says(rf"(?<![a-z]){spelt}(?![a-z])")

    def objects_to(self, field: str) -> bool:
        return self.names(field) and self._says(_OBJECTION)

    def as_response(self) -> Response:
        """As the failure of one prompt."""
        if self.is_moderation:
            return Response(status="filtered", error=self.detail)
        return Response(status="too_long" if self.is_overflow else "error", error=self.detail)

    def _says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text, re.IGNORECASE))


def _without_echoes(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_echoes(item) for name, item in value.items() if name not in _ECHOES}
    return list(map(_without_echoes, value)) if isinstance(value, list) else value
