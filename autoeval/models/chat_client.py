"""One chat request to an OpenAI-compatible server, and the many ways in which it fails."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import openai

from autoeval.errors import CapReached, InputError, RunError, brief
from autoeval.models.chat_reply import read_reply
from autoeval.runtime.progress import note
from autoeval.runtime.spend import Account, Tokens, estimated_tokens, uncapped
from data_schemas.targets import Response, TargetSettings

_KEY_VARIABLE = "OPENAI_API_KEY"
_OPENAI = "https://api.openai.com"
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_NO_QUOTA = "insufficient_quota"
_CONNECT_SECONDS = 10.0
_TEMPLATE_TOKENS = 100  # what a server's chat template may add to a prompt
_ALTERNATIVES = 5  # the most that every server with log-probabilities gives
_SENT_FROM_SETTINGS = {"model", "messages", "temperature", "top_p", "seed", "stream", "n"}
_TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}

_OVERFLOW = re.compile(
    r"context_length_exceeded|context (length|size|window)|maximum model length|max_model_len"
    r"|tokens'? is too large|prompt is too long",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content_policy_violation|content_filter|invalid_prompt|moderation_blocked")
_UNSUPPORTED = re.compile(
    r"unsupported.(parameter|value)|unknown.(parameter|name|field)|unrecognized request argument"
    r"|extra_forbidden",
    re.IGNORECASE,
)
_NO_SUCH_MODEL = re.compile(r"model_not_found|invalid.model|not a valid model", re.IGNORECASE)


def find_base_url(settings: TargetSettings) -> str:
    url = settings.base_url or os.environ.get("OPENAI_BASE_URL")
    example = "such as http://localhost:8000/v1 or https://api.openai.com/v1"
    if not url:
        raise InputError(f"The target {settings.model} needs a server. Give --base-url, {example}.")
    if re.search(r"//[^/]*@|\?", url):
        raise InputError(
            "The base URL holds a login or a query, and results record it. Remove that part, and "
            "put the key in the variable that api_key_env names."
        )
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable():
        raise InputError(f"{url!r} is not a server's address. Give --base-url, {example}.")
    return url.rstrip("/")


def _is_environments_server(settings: TargetSettings) -> bool:
    """Whether the OPENAI_* variables are meant for this server. No other may see them."""
    server, named = urlsplit(find_base_url(settings)), os.environ.get("OPENAI_BASE_URL")
    if not named and server.hostname in _THIS_MACHINE:
        return True
    return f"{named or _OPENAI}/".lower().startswith(f"{server.scheme}://{server.netloc}/".lower())


def find_key(settings: TargetSettings) -> str | None:
    """None when there is no key to send, which suits a local server."""
    if not (settings.api_key_env or _is_environments_server(settings)):
        return None
    key = os.environ.get(settings.api_key_env or _KEY_VARIABLE, "").strip()
    if settings.api_key_env and not key:
        # What looks unlike a variable's name may be the key itself, and is not repeated.
        named = re.fullmatch(r"[A-Z][A-Z0-9_]*", settings.api_key_env)
        raise InputError(
            f"The variable {named[0] if named else 'that api_key_env names'} is not set. Put the "
            "key in a variable, and give that variable's name."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"{settings.api_key_env or _KEY_VARIABLE} holds a character that no key has. Mend it."
        )
    return key or None


def refuse_clashes(extra_body: Mapping[str, object]) -> None:
    if clashes := sorted(extra_body.keys() & (_SENT_FROM_SETTINGS | _TOKEN_LIMITS)):
        raise InputError(
            f"extra_body cannot hold {', '.join(clashes)}: the target's own settings decide that. "
            "Remove it from extra_body."
        )


def served_models(settings: TargetSettings) -> list[str]:
    with closing(ChatClient("", settings, uncapped(), logprobs=False)) as client:
        return client.served(settings.retries)


class _MeteredHttp(openai.DefaultHttpxClient):
    """Counts every request that leaves, the openai client's own retries included."""

    def __init__(self, account: Account, max_tokens: int, read: Callable[[str], Response]) -> None:
        # A redirect could take the prompts to a host that the user did not name.
        super().__init__(follow_redirects=False)
        self._account, self._max_tokens, self._read = account, max_tokens, read

    def send(self, request: Any, **options: Any) -> Any:
        if request.method != "POST":
            return super().send(request, **options)
        # No token is shorter than a byte. A request that gets no reply is charged this much.
        most = Tokens(len(request.content) + _TEMPLATE_TOKENS, self._max_tokens)
        with self._account.request(most) as used:
            response = super().send(request, **options)
            if not response.is_success:
                used.prompt = used.completion = 0
                if _NO_QUOTA.encode() in response.read():  # a 429 that waiting does not mend
                    response.headers["x-should-retry"] = "false"
                return response
            reply = self._read(response.read().decode(errors="replace"))
            written = (reply.reasoning or "") + reply.text
            used.prompt = reply.prompt_tokens or estimated_tokens(request.content.decode())
            if reply.completion_tokens is not None:
                used.completion = reply.completion_tokens
            elif reply.status == "ok":
                used.completion = min(estimated_tokens(written), used.completion)
            # A server may not hold reasoning to the limit; expect as much again.
            self._max_tokens = max(self._max_tokens, used.completion)
            return response


class ChatClient:
    """Shared by threads. The openai client retries what is transient, and obeys Retry-After."""

    read = staticmethod(read_reply)

    def __init__(
        self, model: str, settings: TargetSettings, account: Account, logprobs: bool
    ) -> None:
        self._model = model
        self._logprobs = logprobs
        self._capped = account.caps_tokens
        self._settings = settings
        self._key = find_key(settings)
        self._refused_fields: set[str] = set()
        self._client = openai.OpenAI(
            base_url=find_base_url(settings),
            api_key=self._key or "none",  # the client insists on one
            max_retries=settings.retries,
            timeout=openai.Timeout(
                settings.timeout, connect=min(settings.timeout, _CONNECT_SECONDS)
            ),
            http_client=_MeteredHttp(account, settings.max_tokens, self.read),
        )

    def close(self) -> None:
        self._client.close()

    def ask(self, messages: object, seed: int) -> Response:
        """One prompt's failure is a status. A failure that every prompt would share is raised."""
        limited = True
        while True:  # each further pass gives up one field, so there are few
            fields = self._fields(seed, limited)
            try:
                return self._send(messages, fields)
            except openai.APIConnectionError as error:
                return self._connection_failure(error)
            except openai.APIStatusError as error:
                status, complaint = error.status_code, self._hide_key(error.response.text)
            if "logprobs" in fields and status in (400, 403, 422) and "logprobs" in complaint:
                self._refused_fields.add("logprobs")
                continue
            if status in (400, 413, 422):
                if status == 413 or _OVERFLOW.search(complaint):
                    if not limited:
                        return Response(status="too_long", error=brief(complaint))
                    if self._capped:  # then no request may leave without a limit
                        return Response(
                            status="error", error=f"lower max_tokens: {brief(complaint)}"
                        )
                    # The room left is under the limit. Without one, a server gives all that room.
                    limited = False
                    continue
                if self._give_up_field(fields, complaint):
                    continue
            return self._refusal(status, complaint)

    def _fields(self, seed: int, limited: bool) -> dict[str, Any]:
        settings = self._settings
        fields = {"temperature": settings.temperature, "top_p": settings.top_p, "seed": seed}
        fields = {name: value for name, value in fields.items() if name not in self._refused_fields}
        if self._logprobs and "logprobs" not in self._refused_fields:
            fields |= {"logprobs": True, "top_logprobs": _ALTERNATIVES}
        if limited:
            # The old name first: servers that lack the new one ignore it without a word, while
            # OpenAI's reasoning models refuse the old one aloud.
            refused = "max_tokens" in self._refused_fields
            fields["max_completion_tokens" if refused else "max_tokens"] = settings.max_tokens
        return fields

    def _post(self, messages: Any, fields: Mapping[str, Any]) -> str:
        return self._client.chat.completions.with_raw_response.create(
            model=self._model,
            messages=messages,
            extra_body=self._settings.extra_body,
            extra_headers=self._headers(),
            **fields,
        ).text

    def _send(self, messages: object, fields: Mapping[str, Any]) -> Response:
        response = self.read(reply := self._post(messages, fields))
        if response.status == "error":
            detail = f"{response.error}: {brief(self._hide_key(reply))}"
            return Response(status="error", error=detail)
        return response

    def _give_up_field(self, fields: Mapping[str, Any], complaint: str) -> bool:
        """Stops sending a field that the server refuses, if the settings hold without it."""
        if not _UNSUPPORTED.search(complaint):
            return False
        dispensable = ["max_tokens", "seed", "response_format"]
        dispensable += [name for name in ("temperature", "top_p") if fields.get(name) == 1]
        for name in dispensable:
            if name in fields and re.search(rf"\b{name}\b", complaint):
                if name == "seed" and name not in self._refused_fields:
                    note(f"{self._settings.base_url} takes no seed, so its answers cannot repeat.")
                self._refused_fields.add(name)
                return True
        return False

    def _connection_failure(self, error: openai.APIConnectionError) -> Response:
        cause = error.__cause__ or error
        if isinstance(cause, CapReached):  # as older openai clients pass it on
            raise cause
        # By name, since the openai client's HTTP library differs between its versions.
        if type(cause).__name__ in ("ConnectError", "ConnectTimeout"):
            raise self._stop(f"cannot be reached ({brief(cause)})", "Start it, or check --base-url")
        if isinstance(error, openai.APITimeoutError):
            return Response(status="error", error=f"no reply in {self._settings.timeout:g} s")
        return Response(status="error", error=f"the connection was cut: {brief(cause)}")

    def _refusal(self, status: int, complaint: str) -> Response:
        detail = f"HTTP {status}: {brief(complaint)}"
        if status < 500 and _FILTERED.search(complaint):
            return Response(status="filtered", error=detail)
        if status in (401, 403):
            problem = "refuses the key" if self._key else "wants a key"
            fix = f"Put a valid one in {self._settings.api_key_env or _KEY_VARIABLE}"
            if not (self._key or _is_environments_server(self._settings)):
                fix = (
                    f"{_KEY_VARIABLE} is not sent there unasked: name the key's variable with "
                    "--api-key-env, or --judge-api-key-env"
                )
            raise self._stop(problem, fix, detail)
        if status == 402 or _NO_QUOTA in complaint:
            raise self._stop("has no quota left for this key", "Add credit", detail)
        if status in (404, 405) or _NO_SUCH_MODEL.search(complaint):
            raise self._stop(f"does not serve {self._model!r}", self._name_advice(), detail)
        if status < 400:
            raise self._stop("redirects elsewhere", "Give the final --base-url", detail)
        if status < 500 and _UNSUPPORTED.search(complaint):
            raise self._stop("refuses a setting", "Change that setting", detail)
        return Response(status="error", error=detail)

    def served(self, retries: int) -> list[str]:
        client = self._client.with_options(max_retries=retries, timeout=_CONNECT_SECONDS)
        try:
            listing = client.models.list(extra_headers=self._headers())
            return sorted(model.id for model in listing.data if model.id.strip())
        except (openai.OpenAIError, ValueError, AttributeError, TypeError) as error:
            raise self._stop(
                "gave no list of its models",
                "Check that it is up, its key, and its address, which usually ends in /v1",
                brief(self._hide_key(str(error))),
            ) from None

    def _name_advice(self) -> str:
        try:
            return f"Name one that it serves: {brief(', '.join(self.served(retries=0)))}"
        except RunError:
            return "Check the model's name, and --base-url, which usually ends in /v1"

    def _headers(self) -> dict[str, str | openai.Omit]:
        """Overrides what the openai client takes from the environment by itself."""
        withheld = []
        if not _is_environments_server(self._settings):
            custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
            withheld = [line.partition(":")[0].strip() for line in custom]
            withheld += ["OpenAI-Organization", "OpenAI-Project"]
        key = f"Bearer {self._key}" if self._key else openai.omit
        return {**dict.fromkeys(withheld, openai.omit), "Authorization": key}

    def _stop(self, problem: str, fix: str, quote: str | None = None) -> RunError:
        said = "" if quote is None else f" ({quote})"
        return RunError(
            f"The server at {self._settings.base_url} {problem}{said}. {fix}. Finished answers "
            "are kept.",
            quote=quote,
        )

    def _hide_key(self, text: str) -> str:
        # A short key is a placeholder, such as "x", and hiding it would garble the text.
        return text.replace(self._key, "[key]") if self._key and len(self._key) >= 8 else text
