"""Settings from a TOML file and the command line, with errors that name the key."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from autoeval.errors import InputError

SettingsT = TypeVar("SettingsT", bound=BaseModel)


def read_config(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Mend it there.") from error


def write_config(votes: Sequence[str | Path], settings: BaseModel, path: Path) -> None:
    """Saves every setting, defaults included, so that the run repeats even if those change."""
    import tomlkit

    from autoeval.files import write_bytes

    values = {"votes": list(map(str, votes))} | settings.model_dump(mode="json", exclude_none=True)
    heading = "# Give this file to --config to repeat the run, from the same working folder.\n"
    if path.exists() and not path.read_bytes().startswith(heading.encode()):
        raise InputError(
            f"{path} is not from a run, and would be overwritten. Rename it, or change --out."
        )
    write_bytes((heading + tomlkit.dumps(values)).encode(), path)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` laid over `base`, table by table."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def validated(kind: type[SettingsT], values: Mapping[str, Any]) -> SettingsT:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and is the better one to name.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        place = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            closest = difflib.get_close_matches(str(fault["loc"][-1]), set(_keys(kind)), 1, 0)
            message = f"There is no setting {place}. The closest name is {closest[0]}."
        elif fault["type"] == "missing":
            message = f"The setting {place} is missing. Add it."
        else:
            message = f"{place} cannot be {fault['input']!r}. {fault['msg']}."
        raise InputError(message) from error


def _keys(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from _keys(field.annotation)
    for argument in get_args(annotation):
        yield from _keys(argument)
