"""Files of recorded answers, as one table."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from autoeval.data.conversations import keyed, loose_key, message, prompt_key
from autoeval.data.readers.cells import read_labels, read_names
from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.layouts import ANSWER_LAYOUTS, TextLayout, text_columns_of
from autoeval.data.readers.layouts.arena_hard import QUESTIONS_FILE
from autoeval.data.readers.reader import Reader
from autoeval.data.readers.sources import Sources
from autoeval.data.readers.table import Table
from autoeval.data.readers.tags import Tagger
from autoeval.errors import InputError
from data_schemas.messages import Conversation, Message
from data_schemas.tables import ANSWERS
from data_schemas.targets import Response

FAILURE_MARKS = ("", "$ERROR$")
FAILED_CALL = Response(status="error", error="recorded as a failed call")

Cells = pl.Series | Sequence[str] | None


def read_answers(
    sources: Sources, reader: Reader | None = None, tags: Mapping[str, Tagger] | None = None
) -> pl.DataFrame:
    """Reads recorded answers into an ANSWERS table, one row for each row of the sources."""
    return pl.concat(iter_answers(sources, reader or Reader(), tags))


def iter_answers(
    sources: Sources, reader: Reader, tags: Mapping[str, Tagger] | None
) -> Iterator[pl.DataFrame]:
    """The table of `read_answers`, a chunk at a time."""
    files, empty = [AnswerFile(table, tags) for table in open_answers(sources, reader)], True
    for file in files:
        for frame in file.frames(reader):
            empty = False
            yield frame
    if empty:
        raise InputError(f"No answer is left. {' '.join(reader.warnings)}")


def open_answers(sources: Sources, reader: Reader) -> list[Table]:
    """Arena-Hard's folders also hold its questions."""
    tables = reader.open(sources, answers=True)
    return [table for table in tables if not table.name.endswith(QUESTIONS_FILE)] or tables


def answers_table(
    answers: Sequence[Conversation], models: Cells = None, prompt_ids: Cells = None
) -> pl.DataFrame:
    """A failed answer keeps its context, and its response is the empty text."""
    failed = [_has_failed(answer[-1]) for answer in answers]
    blank = [all(not part.value.strip() for part in answer[-1].content) for answer in answers]
    answers = [
        (*answer[:-1], message("assistant", "")) if lost else answer
        for answer, lost in zip(answers, failed, strict=True)
    ]
    absent = [None] * len(answers)
    return pl.DataFrame(
        {
            "model": absent if models is None else models,
            "prompt_id": absent if prompt_ids is None else prompt_ids,
            **keyed(answers),
            "context_key": [loose_key(answer[:-1]) for answer in answers],
            "prompt_key": [prompt_key(answer) for answer in answers],
            "failed": failed,
            "blank": blank,
        },
        schema=ANSWERS,
    )


class AnswerFile:
    """Which of a file's columns means what. Making one checks that none is missing."""

    def __init__(self, table: Table, tags: Mapping[str, Tagger] | None = None) -> None:
        self.table = table
        self._model = table.find("model", "model_id", "generator")
        self._prompt_id = table.find("prompt_id")
        if (text := text_columns_of(table, ANSWER_LAYOUTS)) is None:
            advice = "It needs prompt and response, or conversation, or messages."
            raise table.lacks("answers", advice)
        self._tags = {name: tagger(table) for name, tagger in (tags or {}).items()}
        self._text = TextLayout(table, text, shown_images=not text.draws)
        self.columns = [
            *filter(None, (self._model, self._prompt_id)),
            *self._text.columns,
            *(column for tagging in self._tags.values() for column in tagging.columns),
        ]

    def frames(self, reader: Reader) -> Iterator[pl.DataFrame]:
        for frame in self.table.read(self.columns, self._frame, self._text.chunk_rows):
            yield reader.names.applied(frame, self.table.name)

    def _frame(self, chunk: Chunk) -> pl.DataFrame:
        return answers_table(
            [answer for (answer,) in self._text.sides(chunk)],
            read_names(chunk, self._model) if self._model else None,
            read_labels(chunk, self._prompt_id) if self._prompt_id else None,
        ).with_columns(**{name: tagging.read(chunk) for name, tagging in self._tags.items()})


def _has_failed(response: Message) -> bool:
    return all(part.value.strip() in FAILURE_MARKS for part in response.content)
