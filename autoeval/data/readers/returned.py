"""The answers of a split run, which name their prompts by the ids of the export."""

from functools import partial

import polars as pl

from autoeval.data.readers.answers import FAILURE_MARKS, open_answers
from autoeval.data.readers.cells import read_names
from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.reader import Reader
from autoeval.data.readers.sources import Source
from autoeval.runtime.hashing import digest

ID_PREFIX = "autoeval-"  # then the context's key; it also keeps a spreadsheet from seeing a number


def read_returned(source: Source, reader: Reader) -> pl.DataFrame | None:
    """As an ANSWERS table, with `response` for its conversation; None without exported ids."""
    frames: list[pl.DataFrame] = []
    for table in open_answers(source, reader):
        ids, model = table.find("prompt_id", "id"), table.find("model")
        if ids is None or not any(table.scan([ids], partial(_has_exported_id, ids=ids))):
            return None
        if not table.find("response") and table.find("prompt"):
            return None  # images, which are matched by their prompts
        response = table.require("response")
        convert = partial(_frame, ids=ids, model=model, response=response)
        read = table.read([column for column in (ids, model, response) if column], convert)
        frames += (reader.names.applied(frame, table.name) for frame in read)
    return pl.concat(frames) if frames else None


def _has_exported_id(chunk: Chunk, ids: str) -> bool:
    return chunk.text(ids).str.starts_with(ID_PREFIX).any()


def _frame(chunk: Chunk, ids: str, model: str | None, response: str) -> pl.DataFrame:
    chunk.refuse(chunk.text(ids).is_null(), ids, "Give the id of the exported prompt.")
    texts = chunk.series(response).cast(pl.String).fill_null("")
    columns = {
        "model": read_names(chunk, model) if model else chunk.nulls(),
        "context_key": chunk.text(ids).str.strip_prefix(ID_PREFIX),
        "response": texts,
        "key": [digest(row) for row in zip(chunk.text(ids), texts, strict=True)],
        "failed": texts.str.strip_chars().is_in(FAILURE_MARKS),
        "blank": texts.str.strip_chars() == "",
    }
    return pl.DataFrame(columns)
