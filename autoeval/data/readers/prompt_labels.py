"""What tells that two votes share a prompt, where their responses are absent or are not read."""

from functools import partial

import polars as pl

from autoeval.data.conversations import message, prompt_key, text_of
from autoeval.data.images import images_in
from autoeval.data.readers.attachments import IMAGE_COLUMNS, ROWS_WITH_IMAGES
from autoeval.data.readers.cells import read_labels
from autoeval.data.readers.chunk import CellError, Chunk
from autoeval.data.readers.formats.headings import PROMPT_COLUMNS
from autoeval.data.readers.messages import is_messages, listed_texts, parse_context
from autoeval.data.readers.prompt_parts import PromptParts
from autoeval.data.readers.table import CHUNK_ROWS, Table
from autoeval.runtime.hashing import digest

_PROMPT_COLUMNS = ("prompt", "conversation_a", "full_conversation_a", "instruction", "caption")


class PromptLabels:
    """A board needs no text, so a prompt that cannot be read is no error: its vote stands alone."""

    def __init__(self, table: Table) -> None:
        has_responses = table.find("response_a", "response_1", "chosen")
        others = ("conversations", *PROMPT_COLUMNS) if has_responses else ()
        self._prompt = table.find(*_PROMPT_COLUMNS, *others)
        self._parts = PromptParts(table, [self._prompt or ""])
        self._image = self._prompt and table.find(*IMAGE_COLUMNS)
        self._question = None if self._prompt else table.find("question_id")
        self.columns = list(filter(None, (self._prompt, self._image, self._question)))
        self.columns += self._parts.columns if self._prompt else []
        self.chunk_rows = CHUNK_ROWS if self._prompt else table.bulk_rows
        if self._image:
            self.chunk_rows = ROWS_WITH_IMAGES

    def read(self, chunk: Chunk) -> pl.Series:
        if self._question:
            return read_labels(chunk, self._question)
        assert self._prompt
        label = partial(_label, self._prompt, self._parts)
        labels = chunk.convert(label, self._prompt, *self._parts.columns)
        if self._image:
            shown = zip(labels, chunk.values(self._image), strict=True)
            labels = [digest([one, repr(image)]) if one and image else one for one, image in shown]
        return pl.Series(labels, dtype=pl.String)


def _label(column: str, parts: PromptParts, cell: object, *others: object) -> str | None:
    """For plain text, its `prompt_key`."""
    if isinstance(cell, str) and cell and cell[0] != "[" and not others:  # the quick way
        return prompt_key((message("user", cell),))
    if turns := listed_texts(cell):
        cell = turns[0]
    if not cell:
        return None
    try:
        is_chat = is_messages(cell) or isinstance(cell, list | CellError)
        context = parse_context(column, cell) if is_chat else (message("user", str(cell)),)
        (context,) = parts.add((context,), *others)
    except CellError:
        return None
    first = next(turn for turn in context if turn.role == "user")
    key = prompt_key((message("user", text_of(first)),))
    return digest([key, images]) if (images := images_in((first,))) else key
