"""Files of recorded answers, as one table."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from autoeval.conversations import (
    context_key,
    conversation_key,
    exchange,
    message,
    prompt_key,
    to_series,
)
from autoeval.readers.attachments import IMAGE_COLUMNS, ROWS_WITH_IMAGES, Attachments, unread_images
from autoeval.readers.cells import read_labels, read_names
from autoeval.readers.chunk import Chunk, as_text
from autoeval.readers.formats import open_table
from autoeval.readers.messages import parse_conversation, parse_prompt
from autoeval.readers.sources import expand_sources
from autoeval.readers.table import CHUNK_ROWS, Table
from autoeval.readers.tags import Tagger
from data_schemas.messages import Conversation, Message
from data_schemas.tables import ANSWERS

FAILURE_MARKS = ("", "$ERROR$")

Cells = pl.Series | Sequence[str] | None


def read_answers(source: str | Path, tags: Mapping[str, Tagger] | None = None) -> pl.DataFrame:
    """Reads recorded answers into an ANSWERS table, one row for each row of the source."""
    return pl.concat(iter_answers(source, tags))


def iter_answers(source: str | Path, tags: Mapping[str, Tagger] | None) -> Iterator[pl.DataFrame]:
    """The table of `read_answers`, a chunk at a time."""
    tables = [open_table(path) for path in expand_sources([source])]
    return (frame for table in tables for frame in _frames(table, tags or {}))


def answers_table(
    answers: Sequence[Conversation], models: Cells = None, prompt_ids: Cells = None
) -> pl.DataFrame:
    """A failed answer keeps its context, and its response is the empty text."""
    failed = [_has_failed(answer[-1]) for answer in answers]
    answers = [
        (*answer[:-1], message("assistant", "")) if lost else answer
        for answer, lost in zip(answers, failed, strict=True)
    ]
    absent = [None] * len(answers)
    return pl.DataFrame(
        {
            "model": absent if models is None else models,
            "prompt_id": absent if prompt_ids is None else prompt_ids,
            "conversation": to_series(answers),
            "key": [conversation_key(answer) for answer in answers],
            "context_key": [context_key(answer[:-1]) for answer in answers],
            "prompt_key": [prompt_key(answer) for answer in answers],
            "failed": failed,
        },
        schema=ANSWERS,
    )


def _frames(table: Table, tags: Mapping[str, Tagger]) -> Iterator[pl.DataFrame]:
    model, prompt_id = table.find("model"), table.find("prompt_id")
    text, taggings = _text_columns(table), {name: tagger(table) for name, tagger in tags.items()}
    tagged = [column for tagging in taggings.values() for column in tagging.columns]
    draws = len(text) == 2 and not table.find("response")
    attachments = Attachments(table, images=not draws)
    columns = [*filter(None, (model, prompt_id)), *text, *tagged, *attachments.columns]
    for chunk in table.chunks(
        columns, ROWS_WITH_IMAGES if draws or attachments.images else CHUNK_ROWS
    ):
        answers = (_drawings if draws else _conversations)(chunk, text)
        yield answers_table(
            [answer for (answer,) in attachments.attach(chunk, [(one,) for one in answers])],
            read_names(chunk, model) if model else None,
            read_labels(chunk, prompt_id) if prompt_id else None,
        ).with_columns(**{name: tagging.read(chunk) for name, tagging in taggings.items()})


def _text_columns(table: Table) -> list[str]:
    if conversation := table.find("conversation", "messages"):
        return [conversation]
    if not table.find("response") and (image := table.find(*IMAGE_COLUMNS, "file_name")):
        return [table.find("prompt", "caption", "text") or table.require("prompt"), image]
    if table.find("prompt", "response"):
        return [table.require("prompt"), table.require("response")]
    raise table.lacks("answers", "It needs prompt and response, or conversation, or messages.")


def _conversations(chunk: Chunk, columns: list[str]) -> list[Conversation]:
    if len(columns) == 1:
        return chunk.convert(lambda cell: parse_conversation(columns[0], cell), *columns)
    return chunk.convert(
        lambda prompt, response: exchange(
            parse_prompt(columns[0], prompt), as_text(columns[1], response) or ""
        ),
        *columns,
    )


def _drawings(chunk: Chunk, columns: list[str]) -> list[Conversation]:
    return chunk.convert(
        lambda prompt, image: (
            message("user", parse_prompt(columns[0], prompt)),
            Message("assistant", tuple(unread_images(columns[1], image))),
        ),
        *columns,
    )


def _has_failed(response: Message) -> bool:
    return all(part.value.strip() in FAILURE_MARKS for part in response.content)
