"""Rows written as files of each format, for the readers' tests."""

import csv
import gzip
import io
import json
import re

import openpyxl
import polars as pl
import pytest

from autoeval.data.conversations import chat_messages, from_series
from autoeval.data.readers import Reader, load_votes
from autoeval.errors import InputError
from data_schemas.reading import ReadSettings

FORMATS = ["parquet", "csv", "tsv", "jsonl", "json", "csv.gz", "jsonl.gz", "arrow", "xlsx"]
_READING_OPTION = re.compile(r" --(?!board-)[a-z]")


def vote(winner="model_a", **more):
    return {"model_a": "ada", "model_b": "bo", "winner": winner} | more


def battle(**more):
    return vote(prompt="Hi", response_a="Hello", response_b="Yo") | more


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]


def chats(series):
    return [chat_messages(conversation) for conversation in from_series(series)]


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows(_grid(rows))
    return text.getvalue()


def _grid(rows):
    def flat(cell):
        return json.dumps(cell) if isinstance(cell, list | dict) else cell

    return [list(rows[0]), *([flat(cell) for cell in row.values()] for row in rows)]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, grid in sheets.items():
        sheet = book.create_sheet(title)
        for cells in grid:
            sheet.append(cells)
    book.save(path)
    return path


def read_battles(*arguments, **options):
    return load_votes(*arguments, **options).table()


def read_with(source, **settings):
    """The battles, under the settings of a mapping file."""
    return read_battles(source, Reader(ReadSettings(**settings)))


def write(path, rows):
    """Saves rows in the format that the path's suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = path.name.removesuffix(".gz").rpartition(".")[2]
    if kind in ("parquet", "arrow"):
        table = pl.DataFrame(rows, infer_schema_length=None)
        (table.write_parquet if kind == "parquet" else table.write_ipc)(path)
        return path
    if kind == "xlsx":
        return workbook(path, votes=_grid(rows))
    if kind in ("csv", "tsv"):
        text = as_csv(rows, "\t" if kind == "tsv" else ",")
    elif kind == "json":
        text = json.dumps(rows, indent=2)
    else:
        text = "".join(json.dumps(row) + "\n" for row in rows)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def refusal(read, *arguments, **options):
    """The one-line message with which a reader refuses its input, and names its setting."""
    with pytest.raises(InputError) as caught:
        read(*arguments, **options)
    assert "\n" not in str(caught.value)
    if _READING_OPTION.search(str(caught.value)):
        assert caught.value.setting in {f"reading.{name}" for name in ReadSettings.model_fields}
    return str(caught.value)
