"""Files of recorded answers, as one table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import polars as pl

from autoeval.data.conversations import (
    context_key,
    conversation_key,
    exchange,
    message,
    prompt_key,
    to_series,
)
from autoeval.data.readers.attachments import (
    IMAGE_COLUMNS,
    ROWS_WITH_IMAGES,
    Attachments,
    unread_images,
)
from autoeval.data.readers.cells import read_labels, read_names
from autoeval.data.readers.chunk import CellError, Chunk, as_text
from autoeval.data.readers.layouts.arena_hard import QUESTIONS_FILE, with_questions
from autoeval.data.readers.messages import (
    is_messages,
    parse_context,
    parse_conversation,
    parse_prompt,
)
from autoeval.data.readers.reader import Reader
from autoeval.data.readers.sources import Sources
from autoeval.data.readers.table import CHUNK_ROWS, Table
from autoeval.data.readers.tags import Tagger
from autoeval.errors import InputError
from data_schemas.messages import Conversation, Message
from data_schemas.tables import ANSWERS

FAILURE_MARKS = ("", "$ERROR$")

Cells = pl.Series | Sequence[str] | None


def read_answers(sources: Sources, reading: Reader | None = None) -> pl.DataFrame:
    """Reads recorded answers into an ANSWERS table, one row for each row of the sources."""
    return pl.concat(iter_answers(sources, reading or Reader(), None))


def iter_answers(
    sources: Sources, reading: Reader, tags: Mapping[str, Tagger] | None
) -> Iterator[pl.DataFrame]:
    """The table of `read_answers`, a chunk at a time."""
    files, empty = [AnswerFile(table, tags) for table in open_answers(sources, reading)], True
    for file in files:
        for frame in file.frames(reading):
            empty = False
            yield frame
    if empty:
        raise InputError(f"No answer is left. {' '.join(reading.warnings)}")


def open_answers(sources: Sources, reading: Reader) -> list[Table]:
    """Arena-Hard's folders also hold its questions."""
    tables = reading.open(sources, answers=True)
    return [table for table in tables if not table.name.endswith(QUESTIONS_FILE)] or tables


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


class AnswerFile:
    """Which of a file's columns means what. Making one checks that none is missing."""

    def __init__(self, table: Table, tags: Mapping[str, Tagger] | None = None) -> None:
        self.table = table
        self._model = table.find("model", "model_id", "generator")
        self._prompt_id = table.find("prompt_id")
        text, self._answers, draws = _text_layout(table)
        self._tags = {name: tagger(table) for name, tagger in (tags or {}).items()}
        self._attachments = Attachments(table, images=not draws)
        self._rows = ROWS_WITH_IMAGES if draws or self._attachments.images else CHUNK_ROWS
        self.columns = [
            *filter(None, (self._model, self._prompt_id)),
            *text,
            *(column for tagging in self._tags.values() for column in tagging.columns),
            *self._attachments.columns,
        ]

    def frames(self, reading: Reader) -> Iterator[pl.DataFrame]:
        for frame in self.table.read(self.columns, self._frame, self._rows):
            yield reading.names.applied(frame, self.table.name)

    def _frame(self, chunk: Chunk) -> pl.DataFrame:
        rows = self._attachments.attach(chunk, [(one,) for one in self._answers(chunk)])
        return answers_table(
            [answer for (answer,) in rows],
            read_names(chunk, self._model) if self._model else None,
            read_labels(chunk, self._prompt_id) if self._prompt_id else None,
        ).with_columns(**{name: tagging.read(chunk) for name, tagging in self._tags.items()})


def _text_layout(table: Table) -> tuple[list[str], Callable[[Chunk], list[Conversation]], bool]:
    """The columns, how to read them, and whether the answers are images."""
    response = table.find("response", "output")
    if conversation := table.find("conversation", "messages"):
        columns = [conversation, *filter(None, [response])]
        return columns, partial(_chats, columns=columns), False
    if not response and (choices := table.find("choices")):
        ids = table.require("question_id", "uid")
        return [ids, choices], with_questions(table, ids, choices), False
    if not response and (image := table.find(*IMAGE_COLUMNS, "file_name")):
        columns = [table.require("prompt", "caption", "text"), image]
        return columns, partial(_drawings, columns=columns), True
    if not (response or table.find("prompt")):
        raise table.lacks("answers", "It needs prompt and response, or conversation, or messages.")
    columns = [table.require("prompt", "instruction"), response or table.require("response")]
    return columns, partial(_conversations, columns=columns), False


def _chats(chunk: Chunk, columns: list[str]) -> list[Conversation]:
    """Messages, with the response as the last of them or in a column of its own."""

    def answered(messages: object, cell: object) -> Conversation:
        turns = parse_context(columns[0], messages)
        response = message("assistant", as_text(columns[1], cell) or "")
        if turns[-1].role == "assistant" and turns[-1] != response:
            advice = f"{columns[0]} ends with another one. Keep only the one to be judged."
            raise CellError(columns[1], cell, advice)
        return turns if turns[-1] == response else (*turns, response)

    if len(columns) == 1:
        return chunk.convert(partial(parse_conversation, columns[0]), *columns)
    return chunk.convert(answered, *columns)


def _conversations(chunk: Chunk, columns: list[str]) -> list[Conversation]:
    if all(map(is_messages, chunk.values(columns[0]))):
        return _chats(chunk, columns)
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
