"""Settings from a TOML file and the command line, with errors that name the key."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from autoeval.errors import InputError, refuse_newer
from autoeval.targets.kinds import settings_taken
from data_schemas.keys import without_keys
from data_schemas.targets import TargetSettings
from data_schemas.training import LIGHT

if TYPE_CHECKING:
    from autoeval.data.readers import Sources

CONFIG_FORMAT_VERSION = 1

_YIELDING = {"temperature", "max_tokens"}

SettingsT = TypeVar("SettingsT", bound=BaseModel)


def read_config(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    from autoeval.data.readers.decoding import File, Text  # late, to keep `--help` quick

    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        values = tomllib.loads(Text(File(path)).read())
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML: {error}. Mend it there.") from error
    version = values.pop("format_version", 1)
    if not isinstance(version, int):
        raise InputError(f"{path}: format_version cannot be {version!r}. Give a whole number.")
    refuse_newer(path, version, CONFIG_FORMAT_VERSION)
    return values


def write_config(votes: "Sources", settings: BaseModel, path: Path) -> None:
    """Saves the `honoured` settings with their defaults, so the run repeats if those change."""
    import tomlkit

    from autoeval.data.readers.sources import as_files
    from autoeval.runtime.files import write_bytes

    heading = "# Give this file to --config to repeat the run, from the same working folder.\n"
    if path.exists() and not path.read_bytes().startswith(heading.encode()):
        raise InputError(
            f"{path} is not from a run, and would be overwritten. Rename it, or change --out."
        )
    files = as_files(votes, path.with_suffix(""))
    values = {"format_version": CONFIG_FORMAT_VERSION, "votes": files} | honoured(settings)
    write_bytes((heading + tomlkit.dumps(values)).encode(), path)


def honoured(settings: BaseModel) -> dict[str, Any]:
    """The values that have a part in the run.

    Any other must be at its default, so it would be refused once a release changed that default.
    """
    values = settings.model_dump(mode="json", exclude_none=True)
    if values.get("backbone") == LIGHT:
        del values["fine_tune"]
    for field in values.keys() & {"targets", "opponents"}:
        values[field] = list(map(_honoured_by_target, getattr(settings, field)))
    if baseline := getattr(settings, "baseline", None):
        values["baseline"] = _honoured_by_target(baseline)
    return values


def _honoured_by_target(target: TargetSettings) -> dict[str, Any]:
    """A default that may yield stays unset: saved, it would be the user's choice."""
    values = target.model_dump(mode="json", exclude_none=True)
    yielding = _YIELDING - target.model_fields_set
    return {k: v for k, v in values.items() if k in settings_taken(values["model"]) - yielding}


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
            message = f"There is no setting {place}. {_suggestion(kind, fault['loc'])}"
        elif fault["type"] == "tuple_type":  # not repeated: a table may hold a key
            example = f"[[{place}]]" if isinstance(fault["input"], dict) else f"{place} = [...]"
            message = f"{place} must be a list. Write {example}."
        elif fault["type"] == "dict_type":
            message = f'{place} must be a table, or on the command line an object: {{"name": 1}}.'
        elif fault["type"] == "missing":
            message = f"The setting {place} is missing. Add it."
        else:
            (shown,) = without_keys({place: fault["input"]}).values()
            message = f"{place} cannot be {shown!r}. {fault['msg']}."
        raise InputError(message) from error


def _suggestion(kind: type[BaseModel], place: Sequence[str | int]) -> str:
    """In TOML a key falls into the last table above it, so a right name is often misplaced."""
    *table, wrong = (part for part in place if isinstance(part, str))
    keys = list(_keys(kind))
    (closest,) = difflib.get_close_matches(wrong, {key[-1] for key in keys}, 1, 0)
    homes = dict.fromkeys(key[:-1] for key in keys if key[-1] == closest)
    if tuple(table) in homes:
        return f"The closest name is {closest}."
    where = "above the first table" if () in homes else f"in {' or '.join(map('.'.join, homes))}"
    return f"The closest name is {closest}, which belongs {where}."


def _keys(annotation: Any) -> Iterator[tuple[str, ...]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (name,)
            yield from ((name, *key) for key in _keys(field.annotation))
    for argument in get_args(annotation):
        yield from _keys(argument)
