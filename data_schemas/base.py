"""The bases of every settings model and stored record.

Each is built when first used, so `--help` builds none. For that, a default that is itself a model
is a `default_factory`. A setting with a `description` is an option of the command line, with that
help. One without is only for a config.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    import polars as pl

Seed = Annotated[int, Field(ge=0, description="Fixes every random choice.")]


def import_path(given: Any) -> str:
    named = given if hasattr(given, "__qualname__") else type(given)
    return f"python:{named.__module__}:{named.__qualname__}"


class Settings(BaseModel):
    """What a user chooses. A misspelt key is an error, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Record(BaseModel):
    """What a run produces. NaN and infinity are refused, so every record is valid JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Stored(Record):
    """A record that is a file of its own."""

    format_version: int = 1


class Tabular:
    """Of a result: it gives tables, and shows itself in a notebook."""

    # By name, the fields that lead to each table's rows. The first is the main one.
    TABLES: ClassVar[Mapping[str, tuple[str, ...]]] = {"models": ("models",)}
    as_html: ClassVar[Callable[[Any], str | None]] = lambda _: None  # `pipelines` sets it

    def table(self, name: str | None = None) -> "pl.DataFrame":
        """A polars table, of all domains. Nested fields are columns such as `win_rate_low`."""
        import polars as pl  # late, to keep `--help` quick

        if name is not None and name not in self.TABLES:
            raise ValueError(f"There is no table {name!r}. Use one of {', '.join(self.TABLES)}.")
        path = self.TABLES[name or next(iter(self.TABLES))]
        rows = [
            ({"domain": domain} if (domain := getattr(part, "domain", None)) else {}) | row
            for part in (self, *getattr(self, "other_domains", ()))
            for row in _rows(part, path)
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def _repr_html_(self) -> str | None:
        return Tabular.as_html(self)


def _rows(record: Any, path: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    if not path:
        yield dict(_cells(record))
        return
    found, owner = getattr(record, path[0]), record.model_dump(include={"model"})
    for inner in found if isinstance(found, list) else filter(None, [found]):
        yield from (owner | row for row in _rows(inner, path[1:]))


def _cells(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record:
        if isinstance(value, Record):
            yield from _cells(value, f"{prefix}{name}_")
        elif not isinstance(value, list | dict):
            yield prefix + name, value


# Of records with a target's row. A release that knows only 1 would show an untrusted row as sound.
WITH_DOUBTS = 2
