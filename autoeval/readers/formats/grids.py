"""CSV files and Excel sheets: a header, perhaps under a title, and rows of cells."""

import csv
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO

from autoeval.errors import InputError
from autoeval.readers.chunk import Chunk
from autoeval.readers.decoding import File, Text
from autoeval.readers.formats.headings import count_headings
from autoeval.readers.limits import CELL_TOO_LARGE, MOST_CELL, check_unpacked
from autoeval.readers.table import Row, Table, chunks_of
from data_schemas.reading import ReadSettings

_DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
_MOST_TITLE_ROWS = 30
_LONGEST_HEADER = 100_000
_EXCEL_ROWS = 2**20

Lines = list[tuple[int, Sequence[Any]]]  # cells, with the number of their line


class CsvTable(Table):
    """Every cell is text. Python's parser is used because polars pads a short row in silence."""

    def __init__(self, text: Text, settings: ReadSettings) -> None:
        csv.field_size_limit(MOST_CELL)
        self._text = text
        self._first_line, self._delimiter, header = _find_header(text, settings)
        # A cell's leading spaces are its text, unless even the header has one after each comma.
        after = header.split(self._delimiter)[1:]
        self._spaced = bool(after) and all(name.startswith(" ") for name in after)
        _, names = next(self._records(), (0, []))
        if not names:
            raise InputError(f"{text.path} is empty. Export it again.")
        kind = f"CSV in {text.encoding} with {_DELIMITERS[self._delimiter]}"
        kind += f", header on line {self._first_line}"
        super().__init__(str(text.path), text.path.parent, kind, names, settings)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(
            islice(self._text.lines(), self._first_line - 1, None),
            delimiter=self._delimiter,
            skipinitialspace=self._spaced,
            strict=True,
        )
        line = self._first_line
        try:
            for cells in reader:
                if cells and (cells[0].strip() or any(map(str.strip, cells))):
                    yield line, cells
                line = self._first_line + reader.line_num
        except csv.Error as error:  # no row after it can be trusted, so it cannot be skipped
            fault = (
                f"a cell is over the limit, or a quote is never closed. {CELL_TOO_LARGE}"
                if "field limit" in str(error)
                else f"a quoted cell is not closed properly ({error}). Put such a cell in double "
                "quotes, and double each quote inside it."
            )
            raise InputError(f"{self._text.path}, line {line}: {fault}") from error

    def _rows(self) -> Iterator[Row]:
        width = len(self.columns)
        for line, cells in self._records():
            if cells == self.columns:  # files that were joined repeat their header
                continue
            if len(cells) == width or (len(cells) > width and not any(cells[width:])):
                yield Row(line, dict(zip(self.columns, cells, strict=False)))
            else:
                fault = (
                    f"the row has {len(cells)} cells and the header has {width}. Complete the row, "
                    f"and put any cell that holds {self._delimiter!r} or a line break in quotes."
                )
                yield Row(line, {}, fault)

    def unchecked_chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        return chunks_of(self.name, self._rows(), columns, rows, all_text=True)


def _find_header(text: Text, settings: ReadSettings) -> tuple[int, str, str]:
    """Its line's number, the delimiter and the line: the first with known names, or the first."""
    starts = enumerate((line[:_LONGEST_HEADER] for line in text.lines()), 1)
    filled = ((at, line) for at, line in starts if line.strip("".join(_DELIMITERS) + ' "\r\n'))
    first = None
    for number, line in islice(filled, _MOST_TITLE_ROWS):
        if line.startswith("sep="):  # Excel's hint
            continue
        known = {
            delimiter: count_headings(
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)), settings
            )
            for delimiter in _DELIMITERS
        }
        delimiter = max(known, key=lambda one: (known[one], line.count(one)))
        first = first or (number, delimiter, line)
        if known[delimiter] > 1:
            return number, delimiter, line
    return first or (1, ",", "")


class SheetTable(Table):
    """One sheet of an Excel workbook, loaded whole."""

    def __init__(self, file: File, settings: ReadSettings) -> None:
        with file.open() as content, warnings.catch_warnings(action="ignore"):  # about styles
            try:
                unpacked = sum(part.file_size for part in zipfile.ZipFile(content).infolist())
                check_unpacked(file.path, file.path.stat().st_size, unpacked)
                sheets = _sheets(content)
            except InputError:
                raise
            except Exception as error:  # openpyxl passes on those of zip, XML and its own checks
                raise InputError(
                    f"{file.path} is a zip archive but no sound Excel workbook ({error}). Unpack "
                    "it, or export it again."
                ) from error
        title = _chosen(str(file.path), sheets, settings)
        start = _header_in(sheets[title], settings) or 0
        (line, names), *self._lines = sheets[title][start:]
        kind = f"Excel sheet {title!r}, header on line {line}"
        columns = ["" if name is None else str(name) for name in names]
        super().__init__(str(file.path), file.path.parent, kind, columns, settings)

    def unchecked_chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        named = (Row(at, dict(zip(self.columns, cells, strict=False))) for at, cells in self._lines)
        return chunks_of(self.name, named, columns, rows)


def _sheets(content: BinaryIO) -> dict[str, Lines]:
    """A formula gives its saved value. One that has none is text that starts with =."""
    sheets = _cells(content, data_only=False)
    cells = (cell for lines in sheets.values() for _, row in lines for cell in row)
    if any(isinstance(cell, str) and cell.startswith("=") for cell in cells):
        for title, lines in _cells(content, data_only=True).items():
            saved = dict(lines)
            sheets[title] = [
                (at, [a if b is None else b for a, b in zip(row, saved.get(at, row), strict=True)])
                for at, row in sheets[title]
            ]
    return {title: lines for title, lines in sheets.items() if lines}


def _cells(content: BinaryIO, *, data_only: bool) -> dict[str, Lines]:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    sheets: dict[str, Lines] = {}
    for sheet in load_workbook(content, read_only=True, data_only=data_only).worksheets:
        sheet.reset_dimensions()  # some writers state a size that leaves rows out
        sheets[sheet.title] = [
            (line, [unescape(cell) if isinstance(cell, str) else cell for cell in row])
            for line, row in enumerate(islice(sheet.iter_rows(values_only=True), _EXCEL_ROWS), 1)
            if any(cell is not None and str(cell).strip() for cell in row)
        ]
    return sheets


def _header_in(lines: Lines, settings: ReadSettings) -> int | None:
    known = (count_headings(cells, settings) for _, cells in lines[:_MOST_TITLE_ROWS])
    return next((at for at, count in enumerate(known) if count > 1), None)


def _chosen(name: str, sheets: dict[str, Lines], settings: ReadSettings) -> str:
    if not sheets:
        raise InputError(f"{name} is empty. Export it again.")
    if settings.sheet in sheets:
        return settings.sheet
    tables = [title for title, lines in sheets.items() if _header_in(lines, settings) is not None]
    tables = tables or list(sheets)
    if len(sheets) > 1 and (settings.sheet or len(tables) > 1):
        raise InputError(
            f"{name} has the sheets {', '.join(map(repr, sheets))}. Choose one with --sheet."
        )
    return tables[0]
