"""What tells that two votes share a prompt, where their responses are absent or are not read."""

import polars as pl

from autoeval.data.conversations import message, prompt_key, text_of
from autoeval.data.images import images_in
from autoeval.data.readers.attachments import IMAGE_COLUMNS, ROWS_WITH_IMAGES
from autoeval.data.readers.cells import read_labels
from autoeval.data.readers.chunk import CellError, Chunk
from autoeval.data.readers.messages import is_messages, parse_context
from autoeval.data.readers.table import CHUNK_ROWS, Table
from autoeval.runtime.hashing import digest

_PROMPT_COLUMNS = ("prompt", "conversation_a", "full_conversation_a", "instruction", "caption")


class PromptLabels:
    """A board needs no text, so a prompt that cannot be read is no error: its vote stands alone."""

    def __init__(self, table: Table) -> None:
        self._prompt = table.find(*_PROMPT_COLUMNS)
        self._image = self._prompt and table.find(*IMAGE_COLUMNS)
        self._question = None if self._prompt else table.find("question_id")
        self.columns = list(filter(None, (self._prompt, self._image, self._question)))
        self.chunk_rows = CHUNK_ROWS if self._prompt else table.bulk_rows
        if self._image:
            self.chunk_rows = ROWS_WITH_IMAGES

    def read(self, chunk: Chunk) -> pl.Series:
        if self._question:
            return read_labels(chunk, self._question)
        assert self._prompt
        labels = [_label(self._prompt, cell) for cell in chunk.values(self._prompt)]
        if self._image:
            shown = zip(labels, chunk.values(self._image), strict=True)
            labels = [digest([one, repr(image)]) if one and image else one for one, image in shown]
        return pl.Series(labels, dtype=pl.String)


def _label(column: str, cell: object) -> str | None:
    """For plain text, its `prompt_key`."""
    if isinstance(cell, list) and cell and isinstance(cell[0], str):  # one text a turn
        cell = cell[0]
    if not (is_messages(cell) or isinstance(cell, list)):
        return prompt_key((message("user", str(cell)),)) if cell else None
    try:
        first = next(turn for turn in parse_context(column, cell) if turn.role == "user")
    except CellError:
        return None
    key = prompt_key((message("user", text_of(first)),))
    return digest([key, images]) if (images := images_in((first,))) else key
