"""The keys that this process knows of, so that no text that it keeps or prints repeats one."""

import json
import os
import re
from functools import lru_cache

from autoeval.errors import InputError
from data_schemas.base import Settings
from data_schemas.keys import HIDDEN_KEY

_VARIABLES = ("OPENAI_API_KEY", "HF_TOKEN")
# Local servers take any key. Hiding such a one would garble ordinary text.
_SHORTEST, _PLACEHOLDERS = 8, {"anything", "whatever", "password", "placeholder", "required"}

_known: set[str] = set()


def guard(key: str) -> str:
    """From now on, `keyless` hides it."""
    _known.add(re.sub(r"^(Bearer|Basic) ", "", key.strip()))
    return key


def refuse_left_out(settings: Settings) -> None:
    for name, arguments in settings:
        if isinstance(arguments, dict) and f'"{HIDDEN_KEY}"' in json.dumps(arguments):
            raise InputError(
                f"{name} holds {HIDDEN_KEY}, where a saved config left a key out. Put it back. In "
                'extra_body, "${NAME}" stands for the key in that variable, and is saved.'
            )


def keyless(text: str) -> str:
    keys = frozenset(_known).union(os.environ.get(name, "").strip() for name in _VARIABLES)
    return _pattern(keys).sub(HIDDEN_KEY, text)


@lru_cache(maxsize=1)
def _pattern(keys: frozenset[str]) -> re.Pattern[str]:
    real = (key for key in keys if len(key) >= _SHORTEST and key.lower() not in _PLACEHOLDERS)
    spelt = ("".join(map(_spellings, key)) for key in sorted(real, key=len, reverse=True))
    return re.compile("|".join(spelt) or "(?!)")


def _spellings(character: str) -> str:
    """Also as JSON, a URL, HTML or Markdown would escape it, once or several times."""
    code, plain = ord(character), re.escape(character)
    escaped = rf"\\{{1,8}}u{code:04x}|%(?:25)?{code:02x}|&#x0*{code:x};|&#0*{code};"
    backslashes = "" if character.isalnum() else r"\\{0,8}"
    return rf"(?:{backslashes}{plain}|(?i:{escaped}))"
