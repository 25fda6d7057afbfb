"""JSON: one object a line, or one value that holds all the rows and is loaded whole."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from autoeval.data.readers.chunk import shown
from autoeval.data.readers.decoding import Text
from autoeval.data.readers.formats.headings import count_headings, lists_its_answers, names_model
from autoeval.data.readers.limits import FREELY_UNPACKED_JSON
from autoeval.data.readers.notation import parse_json
from autoeval.data.readers.table import Row, RowTable
from autoeval.errors import InputError
from data_schemas.reading import ReadSettings

_GOES_ON = ("{", "[", ",", ":")


class JsonTable(RowTable):
    def __init__(self, text: Text, start: str, settings: ReadSettings) -> None:
        self._text, self.settings = text, settings
        first_line = re.split(r"[\r\n]", start, maxsplit=1)[0]
        one_value = start.startswith("[") or (
            first_line != start and first_line.rstrip().endswith(_GOES_ON)
        )
        self._is_lines = not one_value and _has_several_lines(text)
        if not self._is_lines:
            text.file.check_size(FREELY_UNPACKED_JSON)
        # Writers leave out the keys of missing values, so any row may bring a new column.
        names, fault = dict[str, None](), ""
        for number, row in enumerate(self._rows(), 1):
            names |= dict.fromkeys(row.cells)
            fault = fault or (row.fault and f"{text.path}, row {number}: {row.fault}")
        if not names:
            raise InputError(fault or f"{text.path} is empty. Export it again.")
        kind = f"{'JSON Lines' if self._is_lines else 'JSON'} in {text.encoding}"
        super().__init__(str(text.path), text.path.parent, kind, names, settings)

    def _rows(self) -> Iterator[Row]:
        if not self._is_lines:
            yield from (_row(None, value) for value in self._whole())
            return
        for number, line in enumerate(self._text.lines(), 1):
            if line := line.strip().removeprefix("\ufeff"):  # files that were joined keep marks
                try:
                    yield _row(number, parse_json(line), len(line))
                except ValueError as error:
                    cause = str(error).replace("line 1 ", "")
                    yield Row(number, {}, f"it is not valid JSON ({cause}). Mend it, or remove it.")

    def _whole(self) -> list[Any]:
        try:
            value = parse_json(self._text.read())
        except ValueError as error:
            raise InputError(
                f"{self._text.path} is not valid JSON ({error}). Write one object a line, or one "
                "array of objects."
            ) from error
        if isinstance(value, dict):
            return _rows_in(value, self.settings)
        return value if isinstance(value, list) else [value]


def _has_several_lines(text: Text) -> bool:
    size = 1_000_000
    while len(start := text.read(size)) == size and "\n" not in start.strip():
        size *= 100  # not by lines, as one that is a whole file has no limit
    return bool(re.search(r"[\r\n]", start.strip()))


def _row(line: int | None, value: object, size: int = 0) -> Row:
    if isinstance(value, dict):
        return Row(line, value, size=size)
    fault = f"it is {shown(value)}. Each row must be a JSON object, with the column names as keys."
    return Row(line, {}, fault)


def _rows_in(value: dict[str, Any], settings: ReadSettings) -> list[Any]:
    """A lone object is one row, a wrapping of the rows, or a table as pandas writes it."""

    def is_row(part: object) -> bool:
        return isinstance(part, dict) and count_headings(part, settings) > 1

    def is_known(part: object) -> bool:
        return isinstance(part, dict) and bool(
            count_headings(part, settings) or names_model(part, settings)
        )

    if (rows := _split_rows(value) or _arena_rows(value)) is not None:
        return rows
    if lists_its_answers(value):
        return [value]
    parts = list(value.values())
    lists = [part for part in parts if isinstance(part, list) and part]
    wrapped = [part for part in lists if isinstance(part[0], dict)]
    if not count_headings(value, settings) and len(wrapped) == 1:
        return wrapped[0]
    by_column = is_known(value) and not wrapped and all(isinstance(p, dict | list) for p in parts)
    if not (is_row(value) or (by_column and not any(map(is_row, parts)))):
        if len(known := [part for part in wrapped if is_row(part[0])]) == 1:
            return known[0]
        return _indexed(value, parts) if parts and all(map(is_known, parts)) else [value]
    by_index = all(isinstance(part, dict) and "role" not in part for part in parts)
    if by_index and all(part.keys() == parts[0].keys() for part in parts):
        rows = [{name: part[key] for name, part in value.items()} for key in parts[0]]
        return _indexed(parts[0], rows)
    if not wrapped and len(lists) == len(parts) and len(set(map(len, lists))) == 1:
        return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
    return [value]


def _split_rows(value: dict[str, Any]) -> list[Any] | None:
    """pandas' orient="split", and Gradio's tables. A row of another length stays a bad row."""
    names, data = value.get("columns", value.get("headers")), value.get("data")
    if not (isinstance(names, list) and isinstance(data, list)):
        return None
    names = list(map(str, names))
    # Told apart by spaces, which do not count, so that a name given twice is refused and not lost.
    names = [name + " " * names[:at].count(name) for at, name in enumerate(names)]
    rows = [
        dict(zip(names, row, strict=True))
        if isinstance(row, list) and len(row) == len(names)
        else row
        for row in data
    ]
    index = value.get("index")
    return _indexed(index, rows) if isinstance(index, list) and len(index) == len(rows) else rows


def _arena_rows(value: dict[str, Any]) -> list[Any] | None:
    """Arena's published boards: by category, and then by model."""
    if not all(isinstance(board, dict) for board in value.values()):
        return None
    entries = [(name, m, entry) for name, board in value.items() for m, entry in board.items()]
    if not all(isinstance(entry, dict) for _, _, entry in entries):
        return None
    rows = [dict(entry, category=category, model=model) for category, model, entry in entries]
    return rows if 2 * sum("rating" in row for row in rows) > len(rows) else None


def _indexed(labels: Collection[object], rows: list[Any]) -> list[Any]:
    """Labels that are more than the rows' numbers, such as models' names, are a column."""
    if all(str(label).isdigit() for label in labels):
        return rows
    labelled = zip(labels, rows, strict=True)
    return [{"index": label} | row if isinstance(row, dict) else row for label, row in labelled]
