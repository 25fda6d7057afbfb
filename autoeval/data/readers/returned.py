"""The answers of a split run, which name their prompts by the ids of the export."""

from collections.abc import Iterator, Sequence

import polars as pl

from autoeval.data.conversations import unix_lines
from autoeval.data.readers.answers import FAILED_CALL, FAILURE_MARKS
from autoeval.data.readers.cells import read_names
from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.reader import Reader
from autoeval.data.readers.table import Table
from autoeval.runtime.hashing import digest
from data_schemas.targets import Response

ID_PREFIX = "autoeval-"  # then the context's key; it also keeps a spreadsheet from seeing a number

_IDS = ("prompt_id", "custom_id", "id")


def returned_table(
    ids: pl.Series, models: pl.Series, responses: Sequence[Response], texts: pl.Series | None = None
) -> pl.DataFrame:
    """As an ANSWERS table, with each whole `response` as JSON in place of its conversation."""
    whole = [response.model_dump_json() for response in responses]
    columns = {
        "model": models,
        "context_key": ids.str.strip_prefix(ID_PREFIX),
        "response": whole,
        "key": [digest(row) for row in zip(ids, whole if texts is None else texts, strict=True)],
        "failed": [not response.text.strip() for response in responses],
    }
    return pl.DataFrame(columns)


class ReturnedFile:
    """An id and a response in each row."""

    def __init__(self, table: Table) -> None:
        self.table, self._model = table, table.find("model")
        self._ids, self._response = table.require(*_IDS), table.require("response")
        self.columns = list(filter(None, (self._ids, self._model, self._response)))

    @staticmethod
    def fits(table: Table) -> bool:
        if not (ids := table.find(*_IDS)) or (table.find("prompt") and not table.find("response")):
            return False  # images are matched by their prompts
        return any(table.scan([ids], lambda some: some.text(ids).str.starts_with(ID_PREFIX).any()))

    def frames(self, reader: Reader) -> Iterator[pl.DataFrame]:
        for frame in self.table.read(self.columns, self._frame):
            yield reader.names.applied(frame, self.table.name)

    def _frame(self, chunk: Chunk) -> pl.DataFrame:
        ids = chunk.text(self._ids)
        chunk.refuse(ids.is_null(), self._ids, "Give the id of the exported prompt.")
        texts = chunk.series(self._response).cast(pl.String).fill_null("")
        models = read_names(chunk, self._model) if self._model else chunk.nulls()
        return returned_table(ids, models, list(map(_response, texts)), texts)


def _response(text: str) -> Response:
    if not text.strip():
        return Response(status="empty")
    return FAILED_CALL if text.strip() in FAILURE_MARKS else Response(text=unix_lines(text))
