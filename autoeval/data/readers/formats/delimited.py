"""CSV and TSV files: a header, perhaps under a title, and rows of cells."""

import csv
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

import polars as pl

from autoeval.data.readers.decoding import Text
from autoeval.data.readers.formats.headings import (
    MOST_TITLE_ROWS,
    count_headings,
    header_place,
    without_headers,
)
from autoeval.data.readers.limits import CELL_TOO_LARGE, MOST_CELL
from autoeval.data.readers.table import Row, RowTable
from autoeval.errors import InputError
from data_schemas.reading import ReadSettings

_DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
_LONGEST_HEADER = 100_000
_QUOTED_CELL = re.compile(r' *"(?:[^"]++|"")*+"')


class CsvTable(RowTable):
    """Every cell is text. Python's parser is used because polars pads a short row in silence."""

    def __init__(self, text: Text, settings: ReadSettings) -> None:
        csv.field_size_limit(MOST_CELL)
        self._text = text
        self._first_line, self._delimiter, header = _find_header(text, settings)
        # A cell's leading spaces are its text, unless even the header has one after each comma.
        after = header.split(self._delimiter)[1:]
        self._spaced = bool(after) and all(name.startswith(" ") for name in after)
        self._quotes_are_text = self._delimiter == "\t" and self._quotes_nothing(header)
        _, names = next(self._records(), (0, []))
        if not names:
            raise InputError(f"{text.path} is empty. Export it again.")
        kind = f"CSV in {text.encoding} with {_DELIMITERS[self._delimiter]}"
        kind += f", header on line {self._first_line}"
        super().__init__(str(text.path), text.path.parent, kind, names, settings)

    def _quotes_nothing(self, header: str) -> bool:
        """Many programs quote nothing between tabs: a line is a row, with quotes anywhere."""
        if any(map(_QUOTED_CELL.fullmatch, header.rstrip("\r\n").split("\t"))):
            return False
        stray = False
        for line in self._lines():
            if line.count("\t") != header.count("\t") and not line.isspace():
                return False
            if not stray and '"' in line:
                cells = line.rstrip("\r\n").split("\t")
                stray = any('"' in cell and not _QUOTED_CELL.fullmatch(cell) for cell in cells)
        return stray

    def _lines(self) -> Iterator[str]:
        return islice(self._text.lines(), self._first_line - 1, None)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(
            self._lines(),
            delimiter=self._delimiter,
            skipinitialspace=self._spaced,
            quoting=csv.QUOTE_NONE if self._quotes_are_text else csv.QUOTE_MINIMAL,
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
        for line, cells in without_headers(self.name, self.columns, self._records()):
            if len(cells) == width or (len(cells) > width and not any(cells[width:])):
                yield Row(
                    line,
                    dict(zip(self.columns, cells, strict=False)),
                    size=len("".join(map(str, cells))),
                )
            elif cells != ["```"]:  # which ends a table that was copied from a chat
                fault = (
                    f"the row has {len(cells)} cells and the header has {width}. Complete the row, "
                    f"and put any cell that holds {self._delimiter!r} or a line break in quotes."
                )
                # A line of one cell may be a footnote, which a reader can pass over.
                yield Row(line, {self.columns[0]: cells[0]} if len(cells) == 1 else {}, fault)

    def refuse_split_numbers(self) -> None:
        """Where rows often end in blanks, those hide the extra cell of an unquoted 83,1."""
        rows = list(self._records())[1:] if self._delimiter == "," else []
        least = len(self.columns)
        width = min((len(cells) for _, cells in rows if len(cells) >= least), default=least)
        for line, cells in rows:
            for whole, rest in pairwise(cells if len(cells) > width else ()):
                if re.fullmatch(r" *-?\d+", whole) and rest[:1].isdigit():
                    raise InputError(
                        f"{self.name}, line {line} has more cells than other rows, so "
                        f"{whole},{rest} may be one number. Put it in quotes, or remove the extra "
                        "comma."
                    )

    def _column(self, name: str, cells: list[Any]) -> pl.Series:
        return pl.Series(name, cells, pl.String).replace("", None)


def _find_header(text: Text, settings: ReadSettings) -> tuple[int, str, str]:
    """Its line's number, the delimiter and the line."""
    found, rows, in_quotes = [], [], False
    for number, whole in enumerate(text.lines(), 1):
        line, continued = whole[:_LONGEST_HEADER], in_quotes
        in_quotes ^= whole.count('"') % 2 == 1
        is_blank = not line.strip("".join(_DELIMITERS) + ' "\r\n')
        if continued or is_blank or line.startswith("sep="):  # Excel's hint
            continue
        split = {
            one: next(csv.reader([line], delimiter=one, skipinitialspace=True))
            for one in _DELIMITERS
        }
        delimiter = max(
            split, key=lambda one: (count_headings(split[one], settings), len(split[one]))
        )
        found.append((number, delimiter, line))
        rows.append(split[delimiter])
        if len(rows) > MOST_TITLE_ROWS:
            break
    return found[header_place(rows, settings)] if found else (1, ",", "")
