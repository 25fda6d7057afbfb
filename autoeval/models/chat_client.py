"""One chat request to an OpenAI-compatible server, and the many ways in which it fails."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from threading import Lock
from typing import Any

import openai

from autoeval.errors import CapReached, RunError, brief
from autoeval.models.chat_reply import read_reply
from autoeval.models.complaints import Complaint
from autoeval.models.metered_http import MeteredHttp, TooLarge
from autoeval.models.server_access import (
    KEY_VARIABLE,
    LIMIT_NAMES,
    body_with_keys,
    find_base_url,
    find_key,
    is_environments_server,
    withheld_headers,
)
from autoeval.runtime.keys import keyless
from autoeval.runtime.progress import note
from autoeval.runtime.spend import Account, uncapped
from data_schemas.targets import Response, TargetSettings

_CONNECT_SECONDS = 10.0
_ALTERNATIVES = 5  # the most that every server with log-probabilities gives
_MOST_TEXT, _MOST_DATA = 8 * 10**6, 40 * 10**6  # bytes; data is an image, or log-probabilities
_RAISED = "a raised limit"
_LESSONS = {
    "temperature": "refuses the temperature that it was sent, so it samples at its own",
    "top_p": "refuses top_p, which is left out",
    "seed": "takes no seed, so its answers cannot repeat",
    "logprobs": "gives no logprobs, so its verdicts count as written",
    "max_completion_tokens": "refuses that limit on tokens, so it has only its own",
    _RAISED: "refuses the higher limit on tokens, so it keeps the lower. Set max_tokens to its own",
}


def served_models(settings: TargetSettings) -> list[str]:
    with closing(ChatClient("", settings, uncapped(), logprobs=False)) as client:
        return client.served(settings.retries)


class ChatClient:
    """Shared by threads. The openai client retries what is transient, and obeys Retry-After.

    Args:
        learned: What the server refuses, which the caller keeps from one client to the next.
    """

    read = staticmethod(read_reply)
    draws = False

    def __init__(
        self,
        model: str,
        settings: TargetSettings,
        account: Account,
        logprobs: bool,
        learned: set[str] | None = None,
    ) -> None:
        self._model, self._settings, self._logprobs = model, settings, logprobs
        self._learned, self._learning = set() if learned is None else learned, Lock()
        self._capped = account.caps_tokens
        self._key, self._extra_body = find_key(settings), body_with_keys(settings)
        self._headers: dict[str, str | openai.Omit] = {
            **dict.fromkeys(withheld_headers(settings), openai.omit),
            "Authorization": f"Bearer {self._key}" if self._key else openai.omit,
        }
        most_bytes = _MOST_DATA if logprobs or self.draws else _MOST_TEXT
        self._client = openai.OpenAI(
            base_url=find_base_url(settings),
            api_key=self._key or "none",  # the client insists on one
            max_retries=settings.retries,
            timeout=openai.Timeout(
                settings.timeout, connect=min(settings.timeout / 2, _CONNECT_SECONDS)
            ),
            http_client=MeteredHttp(account, settings.max_tokens, most_bytes, self.read),
        )

    def close(self) -> None:
        self._client.close()

    def _learn(self, facts: set[str]) -> None:
        with self._learning:
            for fact in sorted((facts - self._learned) & _LESSONS.keys()):
                note(f"{self._model} {_LESSONS[fact]}.")
            self._learned |= facts

    def ask(self, messages: object, seed: int, limit: int) -> Response:
        """One prompt's failure is a status. A failure that every prompt would share is raised."""
        refused, fits, default = set(self._learned), True, self._settings.max_tokens
        sent = default if _RAISED in refused else limit
        while True:  # each further pass gives up one field, so there are few
            fields = self._fields(seed, sent if fits else None, refused)
            outcome = self._tried(messages, fields)
            if isinstance(outcome, Response):
                return self._settled(outcome, refused, limit)
            if outcome.is_moderation:
                return outcome.as_response()
            is_limited = not fields.keys().isdisjoint(LIMIT_NAMES)
            dispensable = filter(outcome.names, self._dispensable(fields, outcome))
            if outcome.is_overflow and is_limited and not self._capped:
                fits = False  # without a limit, a server gives all the room that is left
            elif not outcome.is_overflow and (field := next(dispensable, None)):
                refused.add(field)
            elif is_limited and sent > default and outcome.status in (400, 422):
                sent = default
                refused |= set() if outcome.is_overflow else {_RAISED}  # a shorter prompt may fit
            elif not outcome.is_overflow:
                return self._refusal(outcome, fields)
            elif is_limited:  # under a cap, no request may leave without a limit
                return Response(status="error", error=f"lower max_tokens: {outcome.detail}")
            else:
                return outcome.as_response()

    def _fields(self, seed: int, limit: int | None, refused: Collection[str]) -> dict[str, Any]:
        settings = self._settings
        fields = {"temperature": settings.temperature, "top_p": settings.top_p, "seed": seed}
        if self._logprobs and "logprobs" not in refused:
            fields |= {"logprobs": True, "top_logprobs": _ALTERNATIVES}
        if limit:
            fields[LIMIT_NAMES["max_tokens" in refused]] = limit
        return {name: value for name, value in fields.items() if name not in refused}

    def _dispensable(self, fields: Mapping[str, Any], complaint: Complaint) -> Iterator[str]:
        """The fields that the user's settings hold without, those that matter least first."""
        sampling = [name for name in ("top_p", "temperature") if name in fields]
        yield from (name for name in ("logprobs", "seed", "response_format") if name in fields)
        yield from (name for name in sampling if fields[name] == 1)
        yield from (name for name in sampling if not self._is_chosen(name))
        needs_limit = self._capped or self._is_chosen("max_tokens")
        renamed = complaint.knows_no_field or complaint.names(LIMIT_NAMES[1])
        if "max_tokens" in fields and renamed:
            yield "max_tokens"
        elif not needs_limit:
            yield from (name for name in LIMIT_NAMES if name in fields)

    def _is_chosen(self, setting: str) -> bool:
        return setting in self._settings.model_fields_set

    def _settled(self, response: Response, refused: set[str], limit: int) -> Response:
        """A field is given up for good only once a request without it has been answered."""
        settings = self._settings
        changed = ["temperature"] * ("temperature" in refused and settings.temperature != 1)
        changed += ["max_tokens"] * (limit != settings.max_tokens or LIMIT_NAMES[1] in refused)
        if response.status != "error":
            self._learn(refused)
        return response.model_copy(update={"changed": changed})

    def _post(self, messages: Any, fields: Mapping[str, Any]) -> str:
        return self._client.chat.completions.with_raw_response.create(
            model=self._model,
            messages=messages,
            extra_body=self._extra_body,
            extra_headers=self._headers,
            **fields,
        ).text

    def _tried(self, messages: object, fields: Mapping[str, Any]) -> Response | Complaint:
        try:
            body = self._post(messages, fields)
        except (openai.APIConnectionError, TooLarge) as error:
            return self._connection_failure(error)
        except openai.APIStatusError as error:
            return Complaint.of(error.status_code, keyless(error.response.text), _texts(messages))
        if (response := self.read(body)).status != "error":
            return response
        complaint = Complaint.of(200, keyless(body), _texts(messages))
        if complaint.status != 200:
            return complaint
        return Response(status="error", error=f"{response.error}: {brief(complaint.text)}")

    def _connection_failure(self, error: openai.OpenAIError) -> Response:
        cause = error.__cause__ or error  # older openai clients wrap our own errors too
        if isinstance(cause, CapReached):
            raise cause
        # By name, since the openai client's HTTP library differs between its versions.
        if type(cause).__name__ in ("ConnectError", "ConnectTimeout"):
            raise self._stop(f"cannot be reached ({brief(cause)})", "Start it, or check --base-url")
        if isinstance(error, openai.APITimeoutError):
            return Response(status="error", error=f"no reply in {self._settings.timeout:g} s")
        if isinstance(cause, TooLarge):
            return Response(status="error", error=str(cause))
        return Response(status="error", error=f"the connection was cut: {brief(cause)}")

    def _refusal(self, complaint: Complaint, fields: Mapping[str, Any]) -> Response:
        detail = complaint.detail
        if complaint.wants_credit:
            raise self._stop("has no quota left for this key", "Add credit", detail)
        if complaint.refuses_key:
            problem = "refuses the key" if self._key else "wants a key"
            fix = f"Put a valid one in {self._settings.api_key_env or KEY_VARIABLE}"
            if not (self._key or is_environments_server(self._settings)):
                fix = (
                    f"{KEY_VARIABLE} is not sent there unasked: name the key's variable with "
                    "--api-key-env, or --judge-api-key-env"
                )
            raise self._stop(problem, fix, detail)
        if complaint.lacks_model:
            raise self._stop(f"does not serve {self._model!r}", self._name_advice(), detail)
        if complaint.status < 400:
            raise self._stop("redirects elsewhere", "Give the final --base-url", detail)
        named = [name for name in (*fields, *self._extra_body) if complaint.objects_to(name)]
        if named or complaint.knows_no_field:
            fix = f"Change {' or '.join(named) or 'that setting'}, or leave it unset"
            raise self._stop("refuses a setting", fix, detail)
        return complaint.as_response()

    def served(self, retries: int) -> list[str]:
        client = self._client.with_options(max_retries=retries, timeout=_CONNECT_SECONDS)
        try:
            listing = client.models.list(extra_headers=self._headers)
            return sorted(keyless(model.id) for model in listing.data if model.id.strip())
        except (openai.OpenAIError, ValueError, AttributeError, TypeError) as error:
            raise self._stop(
                "gave no list of its models",
                "Check that it is up, its key, and its address, which usually ends in /v1",
                brief(keyless(str(error))),
            ) from None

    def _name_advice(self) -> str:
        try:
            return f"Name one that it serves: {brief(', '.join(self.served(retries=0)))}"
        except RunError:
            return "Check the model's name, and --base-url, which usually ends in /v1"

    def _stop(self, problem: str, fix: str, quote: str | None = None) -> RunError:
        said = "" if quote is None else f" ({quote})"
        return RunError(
            f"The server at {self._settings.base_url} {problem}{said}. {fix}. Finished answers "
            "are kept.",
            quote=quote,
        )


def _texts(sent: object) -> Iterator[str]:
    if isinstance(sent, str):
        yield sent
    for part in sent.values() if isinstance(sent, dict) else sent if isinstance(sent, list) else ():
        yield from _texts(part)
