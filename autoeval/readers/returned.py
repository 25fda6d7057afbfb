"""The answers of a split run, which name their prompts by the ids of the export."""

from pathlib import Path

import polars as pl

from autoeval.hashing import digest
from autoeval.readers.answers import FAILURE_MARKS
from autoeval.readers.cells import read_names
from autoeval.readers.formats import open_table
from autoeval.readers.sources import expand_sources

ID_PREFIX = "autoeval-"  # then the context's key; it also keeps a spreadsheet from seeing a number


def read_returned(source: str | Path) -> pl.DataFrame | None:
    """`model`, `context_key`, `response`, its `key` and `failed`; None without exported ids."""
    frames = []
    for table in map(open_table, expand_sources([source])):
        ids, model = table.find("prompt_id", "id"), table.find("model")
        if ids is None or not any(
            chunk.text(ids).str.starts_with(ID_PREFIX).any() for chunk in table.chunks([ids])
        ):
            return None
        if not table.find("response") and table.find("prompt"):
            return None  # images, which are matched by their prompts
        response = table.require("response")
        for chunk in table.chunks([column for column in (ids, model, response) if column]):
            chunk.refuse(chunk.text(ids).is_null(), ids, "Give the id of the exported prompt.")
            texts = chunk.series(response).cast(pl.String).fill_null("")
            columns = {
                "model": read_names(chunk, model)
                if model
                else pl.Series([None] * len(chunk), dtype=pl.String),
                "context_key": chunk.text(ids).str.strip_prefix(ID_PREFIX),
                "response": texts,
                "key": [digest(row) for row in zip(chunk.text(ids), texts, strict=True)],
                "failed": texts.str.strip_chars().is_in(FAILURE_MARKS),
            }
            frames.append(pl.DataFrame(columns))
    return pl.concat(frames)
