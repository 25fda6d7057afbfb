"""Where a server is, and which keys it is given."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from autoeval.errors import InputError
from autoeval.runtime.keys import guard
from data_schemas.keys import VARIABLE, with_keys
from data_schemas.targets import TargetSettings

KEY_VARIABLE = "OPENAI_API_KEY"
# The old name first: servers that lack the new one ignore it without a word, while OpenAI's
# reasoning models refuse the old one aloud.
LIMIT_NAMES = ("max_tokens", "max_completion_tokens")

_OPENAI = "https://api.openai.com"
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_SENT_FROM_SETTINGS = {"model", "messages", "temperature", "top_p", "seed", "stream", "n"}
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]*")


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


def is_environments_server(settings: TargetSettings) -> bool:
    """Whether the OPENAI_* variables are meant for this server. No other may see them."""
    server, named = urlsplit(find_base_url(settings)), os.environ.get("OPENAI_BASE_URL")
    if not named and server.hostname in _THIS_MACHINE:
        return True
    return f"{named or _OPENAI}/".lower().startswith(f"{server.scheme}://{server.netloc}/".lower())


def find_key(settings: TargetSettings) -> str | None:
    """None when there is no key to send, which suits a local server."""
    if not (settings.api_key_env or is_environments_server(settings)):
        return None
    key = os.environ.get(settings.api_key_env or KEY_VARIABLE, "").strip()
    if settings.api_key_env and not key:
        # What looks unlike a variable's name may be the key itself, and is not repeated.
        named = _VARIABLE_NAME.fullmatch(settings.api_key_env)
        raise InputError(
            f"The variable {named[0] if named else 'that api_key_env names'} is not set. Put the "
            "key in a variable, and give that variable's name."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"{settings.api_key_env or KEY_VARIABLE} holds a character that no key has. Mend it."
        )
    return guard(key) or None


def refuse_secrets(target: TargetSettings) -> None:
    """For a target whose settings are saved although it may never be opened."""
    variable = target.api_key_env
    if variable and variable not in os.environ and not _VARIABLE_NAME.fullmatch(variable):
        raise InputError(
            f"The api_key_env of {target.model} is not the name of a variable. Put the key in one, "
            "such as PARTNER_KEY, and give that name."
        )
    if target.base_url:
        find_base_url(target)


def refuse_clashes(extra_body: Mapping[str, object]) -> None:
    if clashes := sorted(extra_body.keys() & {*_SENT_FROM_SETTINGS, *LIMIT_NAMES}):
        raise InputError(
            f"extra_body cannot hold {', '.join(clashes)}: the target's own settings decide that. "
            "Remove it from extra_body."
        )


def body_with_keys(settings: TargetSettings) -> dict[str, Any]:
    """The `extra_body` as it is sent, where a key written as ${NAME} is that variable's value."""

    def filled(key: str) -> str:
        if not (found := VARIABLE.fullmatch(key)):
            return guard(key)
        if not (key := os.environ.get(found["name"], "").strip()):
            raise InputError(f"The variable {found['name']} is not set. Put the key in it.")
        return (found["scheme"] or "") + guard(key)

    body: dict[str, Any] = with_keys(settings.extra_body, filled)
    return body


def withheld_headers(settings: TargetSettings) -> list[str]:
    """Of those that the openai client takes from the environment by itself."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    custom = {name.strip(): value for name, _, value in (line.partition(":") for line in lines)}
    with_keys(custom, guard)
    if is_environments_server(settings):
        return []
    return [*custom, "OpenAI-Organization", "OpenAI-Project"]
