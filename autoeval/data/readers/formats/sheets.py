"""One sheet of an Excel workbook, loaded whole."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

from autoeval.data.readers.decoding import File
from autoeval.data.readers.formats.headings import (
    MOST_TITLE_ROWS,
    Fits,
    Line,
    find_header,
    find_model_header,
    header_place,
    without_headers,
)
from autoeval.data.readers.limits import MOST_SHEET_CELLS, check_unpacked
from autoeval.data.readers.table import Row, RowTable
from autoeval.errors import InputError
from data_schemas.reading import ReadSettings

_EXCEL_ROWS = 2**20
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')  # in a number's format


@dataclass(frozen=True)
class ExcelError:
    """Such as #N/A. It is not text, so a row that needs the cell is a bad row."""

    code: str


class Percent:
    """A number that Excel shows as a hundred times its value: 0.83 as 83%."""


class _FloatPercent(float, Percent):
    pass


class _IntPercent(int, Percent):
    pass


class SheetTable(RowTable):
    def __init__(self, file: File, settings: ReadSettings, fits: Fits | None = None) -> None:
        name = str(file.path)
        with file.open() as content, warnings.catch_warnings(action="ignore"):  # about styles
            try:
                unpacked = sum(part.file_size for part in zipfile.ZipFile(content).infolist())
                check_unpacked(name, file.path.stat().st_size, unpacked)
                sheets = dict(_sheets(name, content))
            except InputError:
                raise
            except Exception as error:  # openpyxl passes on those of zip, XML and its own checks
                raise InputError(
                    f"{name} is a zip archive but no sound Excel workbook ({error}). Unpack it, or "
                    "export it again."
                ) from error
        title = _chosen(name, sheets, settings, fits)
        if not sheets[title]:
            raise InputError(f"{name} is empty in its sheet {title!r}. Export it again.")
        header, columns = _header(sheets[title], settings)
        (line, _), *self._lines = sheets[title][header:]
        kind = f"Excel sheet {title!r}, header on line {line}"
        super().__init__(name, file.path.parent, kind, columns, settings)
        if title != settings.sheet and (unread := [t for t in sheets if t != title and sheets[t]]):
            self.warnings.append(f"{name}: these sheets were not read: {', '.join(unread)}.")

    def _rows(self) -> Iterator[Row]:
        for line, cells in without_headers(self.name, self.columns, self._lines):
            yield Row(line, dict(zip(self.columns, cells, strict=False)))


def _sheets(name: str, content: BinaryIO) -> Iterator[tuple[str, list[Line]]]:
    from openpyxl import load_workbook

    books = [load_workbook(content, read_only=True, data_only=saved) for saved in (True, False)]
    count = 0
    for saved, written in zip(*(book.worksheets for book in books), strict=True):
        for sheet in (saved, written):
            sheet.reset_dimensions()  # some writers state a size that leaves rows out
        lines: list[Line] = []
        rows = zip(saved.iter_rows(), written.iter_rows(values_only=True), strict=True)
        for number, (cells, formulas) in enumerate(islice(rows, _EXCEL_ROWS), 1):
            if (count := count + len(cells)) > MOST_SHEET_CELLS:
                raise InputError(
                    f"{name} has more cells than the limit of {MOST_SHEET_CELLS:,}, empty ones "
                    "included. Save its sheet of votes as CSV."
                )
            filled = {
                place: value
                for place, formula in enumerate(formulas)
                if formula is not None and (value := _value(cells[place], formula)) is not None
            }
            if any(str(value).strip() for value in filled.values()):
                lines.append((number, list(map(filled.get, range(max(filled) + 1)))))
        yield saved.title, lines


def _value(cell: Any, formula: object) -> object:
    """A formula that was never worked out is text that starts with =, as pandas writes it."""
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e":
        return ExcelError(cell.value)
    value = formula if cell.value is None and cell.data_type == "n" else cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and _is_percent(cell):
        return _IntPercent(value) if isinstance(value, int) else _FloatPercent(value)
    return unescape(value) if isinstance(value, str) else value


def _is_percent(cell: Any) -> bool:
    try:
        return "%" in _LITERAL.sub("", cell.number_format)
    except IndexError:  # a style that the workbook does not hold
        return False


def _top(lines: list[Line]) -> list[Sequence[object]]:
    return [cells for _, cells in lines[: MOST_TITLE_ROWS + 1]]


def _header(lines: list[Line], settings: ReadSettings) -> tuple[int, list[str]]:
    place = header_place(top := _top(lines), settings)
    return place, ["" if name is None else str(name) for name in top[place]]


def _chosen(
    name: str, sheets: dict[str, list[Line]], settings: ReadSettings, fits: Fits | None
) -> str:
    """--sheet serves every workbook of a run, so one that lacks it is read as if it had none."""
    filled = [title for title, lines in sheets.items() if lines]
    fitting = [title for title in filled if fits and fits(_header(sheets[title], settings)[1])]
    if settings.sheet is not None and settings.sheet in (fitting or sheets):
        return settings.sheet
    tops = {title: _top(sheets[title]) for title in filled}
    tables = (
        fitting
        or [title for title, top in tops.items() if find_header(top, settings) is not None]
        or [title for title, top in tops.items() if find_model_header(top, settings) is not None]
        or filled
        or list(sheets)[:1]
    )
    if len(tables) != 1:
        raise InputError(
            f"{name} has the sheets {', '.join(map(repr, sheets))}. Choose one with --sheet, or "
            "save it as a file of its own.",
            setting="reading.sheet",
        )
    return tables[0]
