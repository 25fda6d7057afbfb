"""Some rows of a file, which know where they came from so that errors can say so."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

from autoeval.errors import InputError

T = TypeVar("T")

_SHOWN_CHARACTERS = 80


class CellError(Exception):
    """What is wrong with a cell, and the fix. `Chunk.convert` adds the file and the row."""

    def __init__(self, column: str, value: object, advice: str) -> None:
        super().__init__(f"{column} is {shown(value)}. {advice}")


@dataclass(frozen=True)
class Chunk:
    origin: str
    # JSON cells stay Python values, since one column can mix text, numbers and lists.
    columns: Mapping[str, pl.Series | list[Any]]
    first_row: int = 1
    lines: Sequence[int] = ()  # where each row starts, in a text file
    kept: Sequence[int] = ()  # each row's place among those read, once some are left out

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def values(self, column: str) -> list[Any]:
        cells = self.columns[column]
        return cells.to_list() if isinstance(cells, pl.Series) else cells

    def series(self, column: str) -> pl.Series:
        """A column of single values: in its own type if the file has types, or else as text."""
        cells = self.columns[column]
        if isinstance(cells, pl.Series) and is_flat(cells.dtype):
            return cells.alias(column)
        return pl.Series(
            column, self.convert(lambda cell: as_text(column, cell), column), pl.String
        )

    def text(self, column: str) -> pl.Series:
        """A column as text without surrounding spaces, and null where that leaves nothing."""
        text = self.series(column).cast(pl.String).str.strip_chars()
        blank = text.str.len_bytes() == 0
        return text.set(blank.fill_null(False), None) if blank.any() else text

    def categories(self, column: str) -> pl.Series:
        """`text` as a categorical. Far quicker where a few values repeat, as names do."""
        cells = self.series(column).cast(pl.String).cast(pl.Categorical)
        found = cells.gather(cells.arg_unique()).cast(pl.String)
        clean = ((found == found.str.strip_chars()) & (found != "")).all()
        return cells if clean else self.text(column).cast(pl.Categorical)

    def unchanged(self, column: str) -> pl.Series:
        cells = self.columns[column]
        if isinstance(cells, pl.Series):
            return cells
        try:
            return pl.DataFrame({column: cells}, strict=False).to_series()
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"{self.origin}: the values of {column} have no type in common. "
                "Give them the same shape in every row."
            ) from error

    def convert(self, function: Callable[..., T], *columns: str) -> list[T]:
        """Calls `function` on each row's cells in those columns."""
        return self.each(function, *map(self.values, columns))

    def each(self, function: Callable[..., T], *values: Sequence[Any]) -> list[T]:
        """The same for lists that have an item for each row."""
        converted: list[T] = []
        try:
            for cells in zip(*values, strict=True):
                converted.append(function(*cells))
        except CellError as error:
            raise InputError(f"{self.place(len(converted))}: {error}") from None
        return converted

    def only(self, wanted: pl.Series) -> "Chunk":
        kept = wanted.arg_true().to_list()
        columns = {
            name: cells.gather(kept) if isinstance(cells, pl.Series) else [cells[at] for at in kept]
            for name, cells in self.columns.items()
        }
        lines = [self.lines[at] for at in kept] if self.lines else ()
        return Chunk(self.origin, columns, self.first_row, lines, kept)

    def refuse(self, bad: pl.Series, column: str, advice: str) -> None:
        """Raises for the first row in which `bad` is true, if there is one."""
        if bad.any():
            index = bad.arg_true()[0]
            error = CellError(column, self.columns[column][index], advice)
            raise InputError(f"{self.place(index)}: {error}")

    def place(self, index: int) -> str:
        line = f" (line {self.lines[index]})" if self.lines else ""
        row = self.first_row + (self.kept[index] if self.kept else index)
        return f"{self.origin}, row {row}{line}"


def is_flat(dtype: pl.DataType) -> bool:
    return not (dtype.is_nested() or dtype == pl.Binary)


def as_text(column: str, cell: object) -> str | None:
    """A single value as text that UTF-8 can hold."""
    if cell is None:
        return None
    if isinstance(cell, str):
        return cell if cell.isascii() else _without_lone_surrogates(cell)
    if isinstance(cell, int | float):
        return None if cell != cell else json.dumps(cell)  # NaN is how pandas writes a missing cell
    raise CellError(column, cell, "Expected text or a number.")


def shown(value: object) -> str:
    if value is None or (isinstance(value, str) and not value):
        return "empty"
    text = str(value.to_list() if isinstance(value, pl.Series) else value)
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "..."
    return repr(text) if isinstance(value, str) else text


def _without_lone_surrogates(text: str) -> str:
    """JSON can spell half of a character, as when an emoji was cut. That becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
