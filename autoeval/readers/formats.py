"""Parquet, CSV and JSON files as tables. A file's first bytes say which it is."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
from pydantic_core import from_json

from autoeval.errors import InputError
from autoeval.readers.chunk import Chunk, is_flat, shown
from autoeval.readers.decoding import first_bytes, open_text
from autoeval.readers.table import CHUNK_ROWS, Table

T = TypeVar("T")

_DELIMITERS = ",\t;|"
_START = 100_000  # characters
_PAIRS = re.compile(r'"pairs"\s*:\s*\[')  # MMRB2 keeps its rows under this key
_LARGEST_CELL = 2**31 - 1
_UNREAD_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "an Arrow file",
    b"\xff\xff\xff\xff": "an Arrow file",
}


def open_table(path: Path) -> Table:
    start = first_bytes(path)
    if start.startswith(b"PAR1"):
        return ParquetTable(path)
    for mark, kind in _UNREAD_FORMATS.items():
        if start.startswith(mark):
            raise InputError(f"{path} is {kind}. Save it as Parquet, CSV or JSON Lines.")
    if start and path.suffix.lower() == ".parquet":
        raise InputError(
            f"{path} is not a Parquet file: it starts with {start!r}. "
            "Download it again, or give it the suffix of its format."
        )
    with open_text(path) as file:
        line = next((line.strip() for line in file if line.strip()), None)
        opening = (line or "")[:_START] + file.read(_START)
    if line is None:
        raise InputError(f"{path} is empty. Export it again.")
    if line[0] in "[{" or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        holds_pairs = bool(_PAIRS.search(opening)) and '"prompt_content"' in opening
        return JsonTable(path, is_array=line[0] == "[" or holds_pairs)
    return CsvTable(path, line)


class ParquetTable(Table):
    bulk_rows = 1_000_000

    def __init__(self, path: Path) -> None:
        self._scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        try:
            self._schema = self._scan.collect_schema()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise _damaged(path, error) from error
        super().__init__(path, self._schema.names())

    def is_flat(self, column: str) -> bool:
        return is_flat(self._schema[column])

    def _chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        scan = self._scan.select(pl.selectors.by_name(columns))
        # Batches decode a whole row group, which may be all of a file's text. Slices skip to their
        # own pages, but only in flat columns.
        sliced = rows <= CHUNK_ROWS and all(map(self.is_flat, columns))
        first_row = 1
        try:
            for frame in (
                _slices(scan, rows)
                if sliced
                else scan.collect_batches(chunk_size=rows, maintain_order=True)
            ):
                if frame.height:
                    yield Chunk(str(self.path), frame.to_dict(), first_row)
                    first_row += frame.height
        except (pl.exceptions.PolarsError, OSError) as error:
            raise _damaged(self.path, error) from error


class CsvTable(Table):
    """Every cell is text. Python's parser is used because polars pads a short row in silence."""

    bulk_rows = CHUNK_ROWS  # whole rows are in memory whichever columns are wanted

    def __init__(self, path: Path, first_line: str) -> None:
        csv.field_size_limit(_LARGEST_CELL)
        self.path = path
        self._delimiter = max(_DELIMITERS, key=first_line.count)
        # A cell's leading spaces are its text, unless even the header has one after each comma.
        self._spaced = all(name.startswith(" ") for name in first_line.split(self._delimiter)[1:])
        self._has_excel_hint = first_line == f"sep={self._delimiter}"
        _, names = next(self._records(), (0, []))
        if not names:
            raise InputError(f"{path} is empty. Export it again.")
        super().__init__(path, names)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        with open_text(self.path) as file:
            reader = csv.reader(
                file, delimiter=self._delimiter, skipinitialspace=self._spaced, strict=True
            )
            if self._has_excel_hint:
                next(reader)
            line = reader.line_num + 1
            try:
                for cells in reader:
                    if cells and (cells[0].strip() or any(map(str.strip, cells))):
                        yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, line {line}: a quoted cell is not closed properly ({error}). "
                    "Put such a cell in double quotes, and double each quote inside it."
                ) from error

    def _chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        width = len(self.columns)
        for first_row, lines, records in _batches(islice(self._records(), 1, None), rows):
            for line, cells in zip(lines, records, strict=True):
                if len(cells) != width and (len(cells) < width or any(cells[width:])):
                    raise InputError(
                        f"{self.path}, line {line}: the row has {len(cells)} cells and the header "
                        f"has {width}. Complete the row, and put any cell that holds "
                        f"{self._delimiter!r} or a line break in double quotes."
                    )
            places = {column: self.columns.index(column) for column in columns}
            series = {
                column: pl.Series(column, [cells[place] or None for cells in records], pl.String)
                for column, place in places.items()
            }
            yield Chunk(str(self.path), series, first_row, lines)


class JsonTable(Table):
    """One object a line, or one array of objects. Only the first is read a piece at a time."""

    bulk_rows = CHUNK_ROWS

    def __init__(self, path: Path, *, is_array: bool) -> None:
        self.path = path
        self._is_array = is_array
        # Writers leave out the keys of missing values, so any row may bring a new column.
        names: dict[str, Any] = {}
        for _, record in self._records():
            names.update(record)
        if not names:
            raise InputError(f"{path} is empty. Export it again.")
        super().__init__(path, list(names))

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        unit = "row" if self._is_array else "line"
        for number, record in self._values():
            if not isinstance(record, dict):
                raise InputError(
                    f"{self.path}, {unit} {number} is {shown(record)}. "
                    "Each row must be a JSON object, with the column names as its keys."
                )
            yield number, record

    def _values(self) -> Iterator[tuple[int, Any]]:
        number = 1
        with open_text(self.path) as file:
            try:
                if self._is_array:
                    rows = parse_json(file.read())
                    yield from enumerate(
                        rows.get("pairs", [rows]) if isinstance(rows, dict) else rows, 1
                    )
                    return
                for number, line in enumerate(file, 1):
                    if not line.isspace():
                        yield number, parse_json(line.rstrip())
            except json.JSONDecodeError as error:
                raise InputError(
                    f"{self.path}, line {number + error.lineno - 1} is not valid JSON "
                    f"({error.msg}, column {error.colno}). "
                    "Write one object a line, or one array of objects."
                ) from error

    def _chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        for first_row, lines, records in _batches(self._records(), rows):
            cells = {column: [record.get(column) for record in records] for column in columns}
            yield Chunk(str(self.path), cells, first_row, () if self._is_array else lines)


def parse_json(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        pass  # The slower parser takes lone surrogates, and its errors carry a position.
    try:
        return json.loads(text)
    except RecursionError:
        raise json.JSONDecodeError("Nested too deeply", text, 0) from None


def _slices(scan: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
    for start in range(0, scan.select(pl.len()).collect().item(), rows):
        yield scan.slice(start, rows).collect()


def _batches(
    records: Iterator[tuple[int, T]], rows: int
) -> Iterator[tuple[int, Sequence[int], Sequence[T]]]:
    """Each batch's first row number, its line numbers and its records."""
    first_row = 1
    while batch := list(islice(records, rows)):
        yield first_row, [line for line, _ in batch], [record for _, record in batch]
        first_row += len(batch)


def _damaged(path: Path, error: Exception) -> InputError:
    reason = str(error).splitlines()[0]
    return InputError(f"{path} is a damaged Parquet file ({reason}). Download or export it again.")
