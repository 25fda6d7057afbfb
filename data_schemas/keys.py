"""Keys among the arguments that are passed on to a server or an engine. No record holds one."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue

HIDDEN_KEY = "[key]"
VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")  # stands for a key, and may be recorded

_NAME = re.compile(
    r"(?i)(key|keys|key.?id|token|secret|password|passwd|auth|authorization|credentials?|cookie)$"
)
_NO_KEY = re.compile(r"(?i)(cache|routing).?key$|(bos|eos|pad|unk|stop|start|end|image)_token$")
_VALUE = re.compile(
    r"(?:Bearer |Basic |sk-|hf_|gsk_|xai-|AIza)[\w+/=.~-]{16,}"
    r"|\w+://(?:[^/\s]*:[^/\s]*@|\S*[?&][\w-]*(?i:key|token|sig)=)\S+"
)


def with_keys(value: Any, change: Callable[[str], str], *, named: bool = False) -> Any:
    """The arguments with each key changed. A key is known by its field's name, or by its look."""
    match value:
        case str() if value and (named or _VALUE.fullmatch(value)):
            return change(value)
        case dict():
            return {
                name: with_keys(item, change, named=named or _names_a_key(name))
                for name, item in value.items()
            }
        case list():
            return [with_keys(item, change, named=named) for item in value]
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


def _names_a_key(name: str) -> bool:
    return bool(_NAME.search(name)) and not _NO_KEY.search(name)


# All that determines a model's answers or a judge's votes.
Identity = Annotated[dict[str, JsonValue], AfterValidator(recordable)]
