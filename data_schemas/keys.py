"""Keys among the arguments that are passed on to a server or an engine. No record holds one."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue

HIDDEN_KEY = "[key]"
# Stands for a key, and may be recorded.
VARIABLE = re.compile(r"(?P<scheme>Bearer |Basic )?\$\{(?P<name>[A-Za-z_]\w*)\}")

_NAME = re.compile(
    r"(?i)(api|access|private|auth|session|subscription).?(key|token)|^(token|auth|jwt|bearer)$"
    r"|secret|passw(or)?d|authorization|credential|cookie"
)
# Under such a name, as `sort_key` is too, only a value as long as a key is one.
_MAYBE = re.compile(r"(?i)(?<!cache_)(?<!routing_)(key|token)s?(.?(id|\d+))?$")
_LONG = re.compile(r"[\w+/=.~:-]{12,}")
_LOOK = re.compile(
    r"(?:Bearer |Basic |sk-|hf_|gsk_|xai-|AIza|eyJ)[\w+/=.~-]{16,}"
    r"|\w+://(?:[^/\s]*:[^/\s]*@|\S*[?&][\w-]*(?i:key|token|sig)=)\S+"
)
_SCHEMAS = {"response_format", "tools", "guided_json", "structured_outputs"}  # they name any field


def with_keys(value: Any, change: Callable[[str], Any], path: tuple[str, ...] = ()) -> Any:
    """The arguments with each key changed. A key is known by its field's name, or by its look."""
    match value:
        case str() if value and _is_key(value, () if _SCHEMAS.intersection(path) else path):
            return change(value)
        case dict():
            return {name: with_keys(item, change, (*path, name)) for name, item in value.items()}
        case list():
            return [with_keys(item, change, path) for item in value]
    return value


def without_keys(arguments: Any) -> Any:
    return with_keys(arguments, lambda key: key if VARIABLE.fullmatch(key) else HIDDEN_KEY)


def recordable(identity: Mapping[str, Any]) -> dict[str, Any]:
    """An identity without its keys. Another key, or another way to give it, changes no answer."""
    return {
        name: with_keys(value, lambda _: HIDDEN_KEY)
        if name.endswith(("extra_body", "_args"))
        else recordable(value)
        if isinstance(value, dict)
        else value
        for name, value in identity.items()
    }


def _is_key(value: str, path: tuple[str, ...]) -> bool:
    is_named = any(map(_NAME.search, path))
    is_likely = any(map(_MAYBE.search, path)) and _LONG.fullmatch(value)
    return bool(is_named or is_likely or _LOOK.fullmatch(value) or VARIABLE.fullmatch(value))


# All that determines a model's answers or a judge's votes.
Identity = Annotated[dict[str, JsonValue], AfterValidator(recordable)]
