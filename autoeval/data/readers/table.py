"""What every file format offers: named columns, and their cells a chunk at a time."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args

import polars as pl

from autoeval.data.readers.chunk import BadRows, Chunk, shown
from autoeval.errors import InputError, NoRows
from data_schemas.check import BadRow
from data_schemas.reading import PromptPart, ReadSettings

T = TypeVar("T")

CHUNK_ROWS = 5000  # for rows that hold text
# A chunk that is asked for with exactly that size ends here, by all columns, whichever are read.
CHUNK_BYTES = 8 * 2**20
_SHOWN_COLUMNS = 40
_MOST_REASONS = 100
_PARTS = get_args(PromptPart)


class Table(ABC):
    bulk_rows = CHUNK_ROWS  # a chunk's size when no text is taken from it
    layout = ""  # its name, if the file's rows are rearranged
    verdicts: Sequence[str] = ()  # columns that annotators filled in, where the file tells
    renamed: Collection[str] = ()  # columns that are read under another name

    def __init__(
        self, name: str, folder: Path, kind: str, columns: Iterable[str], settings: ReadSettings
    ) -> None:
        self.name, self.folder, self.kind, self.settings = name, folder, kind, settings
        self.columns = list(columns)
        # What the reading found. A file may be read several times, and a row counts once.
        self.rows = 0
        self.comparisons = 0  # the same, with a row of several votes counted once for each
        self.left_out = Counter[str]()  # good rows, by the reason of the filter that dropped them
        self.bad_rows: set[int] = set()
        self.reasons: list[BadRow] = []
        self.warnings: list[str] = []

    @property
    def rows_kept(self) -> int:
        return max(self.rows, self.comparisons) - len(self.bad_rows) - self.left_out.total()

    @property
    def unmapped(self) -> "Table":
        return self

    @property
    def fields(self) -> list[str]:
        """The file's own columns, and any fields inside them that could be read."""
        return self.columns

    def behind(self, columns: Iterable[str]) -> list[str]:
        """The `fields` that these columns are read from."""
        return list(columns)

    def is_mapped(self, name: str) -> bool:
        return False

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    @abstractmethod
    def unchecked_chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]: ...

    def chunks(self, columns: Sequence[str], rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
        """Those columns in file order, at most `rows` rows at a time."""
        for chunk in self._counted(columns, rows):
            chunk.refuse_rows(chunk.broken)
            yield chunk

    def read(
        self, columns: Sequence[str], convert: Callable[[Chunk], T], rows: int = CHUNK_ROWS
    ) -> Iterator[T]:
        """Each chunk, converted. A bad row is an error, or is left out and counted if so set."""
        return _converted(self._counted(columns, rows), convert, self._reject)

    def scan(
        self, columns: Sequence[str], convert: Callable[[Chunk], T], rows: int = CHUNK_ROWS
    ) -> Iterator[T]:
        """A look ahead at the whole file, which passes over the bad rows that `read` will name."""
        return _converted(self._counted(columns, rows), convert, lambda _: None)

    def records(self, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
        """A look ahead at the cells of each row, unchecked."""
        for chunk in self.unchecked_chunks(list(dict.fromkeys(columns)), CHUNK_ROWS):
            yield from chunk.records()

    def _counted(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        for chunk in self.unchecked_chunks(list(dict.fromkeys(columns)), rows):
            self.rows = max(self.rows, chunk.number(len(chunk) - 1))
            yield chunk
        if not self.rows:
            raise NoRows(f"{self.name} has column names but no rows. Export it again.")

    def _reject(self, bad: BadRows) -> None:
        if not self.settings.skip_bad_rows:
            raise InputError(
                f"{bad} `autoeval check` lists all bad rows, and --skip-bad-rows leaves them out.",
                setting="reading.skip_bad_rows",
            ) from None
        new = [row for row in bad.described(_MOST_REASONS) if row.row not in self.bad_rows]
        self.reasons[:] = sorted(self.reasons + new, key=lambda row: row.row)[:_MOST_REASONS]
        self.bad_rows.update(bad.numbers())

    def is_flat(self, column: str) -> bool:
        """Whether the file's types show, without reading it, that each cell is a single value."""
        return False

    def find(self, *names: str) -> str | None:
        """The file's spelling of the first of these that it has. Case and spaces do not matter."""
        # What a mapping says of one spelling also stands for the others. But a part of a prompt,
        # such as `context`, may also be a last resort for the prompt itself.
        mapped = [n for n in names if self.is_mapped(n) and (n == names[0] or n not in _PARTS)]
        for name in mapped or names:
            found = [column for column in self.columns if plain(column) == plain(name)]
            if len(found) > 1:
                raise InputError(
                    f"{self.name} has {len(found)} columns named {name}: "
                    f"{', '.join(map(repr, found))}. Rename or remove all but one."
                )
            if found:
                return found[0]
        return None

    def require(self, *names: str) -> str:
        found = self.find(*names)
        if found is None:
            advice = "Add it, rename the one meant, or name that one in a --mapping file."
            raise self.lacks(f"column {names[0]}", advice, setting="reading.columns")
        return found

    def lacks(self, what: str, advice: str, *, setting: str | None = None) -> InputError:
        listed = ", ".join(map(shown, self.columns[:_SHOWN_COLUMNS]))
        more = ", ..." if len(self.columns) > _SHOWN_COLUMNS else ""
        return InputError(
            f"{self.name} has no {what}. Its columns are {listed}{more}. {advice}", setting=setting
        )


class Row(NamedTuple):
    line: int | None
    cells: Mapping[str, Any]
    fault: str = ""  # why it could not be split into cells
    size: int = 0  # its characters


class RowTable(Table):
    """A format that is read a row at a time."""

    @abstractmethod
    def _rows(self) -> Iterator[Row]: ...

    def _column(self, name: str, cells: list[Any]) -> pl.Series | list[Any]:
        return cells

    def unchecked_chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        unread, first_row = self._rows(), 1
        while batch := list(_next_rows(unread, rows)):
            cells = {c: self._column(c, [row.cells.get(c) for row in batch]) for c in columns}
            broken = {at: row.fault for at, row in enumerate(batch) if row.fault}
            lines = [row.line for row in batch if row.line]
            yield Chunk(self.name, cells, first_row, lines, broken=broken)
            first_row += len(batch)


def _next_rows(unread: Iterator[Row], rows: int) -> Iterator[Row]:
    size = 0
    for count, row in enumerate(unread, 1):
        yield row
        size += row.size
        if count == rows or (rows == CHUNK_ROWS and size > CHUNK_BYTES):
            return


def plain(name: str) -> str:
    """MongoDB's `_id` is not `id`."""
    return re.sub(r"[\s\-\ufeff\u200b]+|(?<=.)_", "", name).casefold()


def _converted(
    chunks: Iterator[Chunk], convert: Callable[[Chunk], T], reject: Callable[[BadRows], None]
) -> Iterator[T]:
    for chunk in chunks:
        while len(chunk):  # once for each kind of fault
            try:
                chunk.refuse_rows(chunk.broken)
                converted = convert(chunk)
            except BadRows as bad:
                reject(bad)
                chunk = chunk.without(bad.numbers())
            else:
                yield converted
                break
