"""Rows written as files of each format, for the readers' tests."""

import csv
import gzip
import io
import json

import polars as pl
import pytest

from autoeval.conversations import as_chat, from_series
from autoeval.errors import InputError

FORMATS = ["parquet", "csv", "tsv", "jsonl", "json", "csv.gz", "jsonl.gz"]


def vote(winner="model_a", **more):
    return {"model_a": "ada", "model_b": "bo", "winner": winner} | more


def battle(**more):
    return vote(prompt="Hi", response_a="Hello", response_b="Yo") | more


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]


def chats(series):
    return [as_chat(conversation) for conversation in from_series(series)]


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(rows[0])
    for row in rows:
        writer.writerow(
            json.dumps(cell) if isinstance(cell, list) else cell for cell in row.values()
        )
    return text.getvalue()


def write(path, rows):
    """Saves rows in the format that the path's suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = path.name.removesuffix(".gz").rpartition(".")[2]
    if kind == "parquet":
        pl.DataFrame(rows, infer_schema_length=None).write_parquet(path)
        return path
    if kind in ("csv", "tsv"):
        text = as_csv(rows, "\t" if kind == "tsv" else ",")
    elif kind == "json":
        text = json.dumps(rows, indent=2)
    else:
        text = "".join(json.dumps(row) + "\n" for row in rows)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def refusal(read, *arguments, **options):
    """The one-line message with which a reader refuses its input."""
    with pytest.raises(InputError) as caught:
        read(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)
