"""Arena-Hard's answers of 2024, which leave their prompts to a file of questions."""

from typing import Any

from autoeval.data.conversations import exchange
from autoeval.data.readers.cells import read_labels
from autoeval.data.readers.chunk import CellError, Chunk, as_text
from autoeval.data.readers.formats import open_table
from autoeval.data.readers.layouts.layout import TextColumns
from autoeval.data.readers.messages import parse_list
from autoeval.data.readers.table import Table
from autoeval.errors import InputError
from data_schemas.messages import Conversation

QUESTIONS_FILE = "question.jsonl"


def text_columns(table: Table) -> TextColumns:
    ids, choices = table.require("question_id", "uid"), table.require("choices")
    questions = _questions(table)

    def answer(name: str | None, cell: object) -> tuple[Conversation]:
        if name not in questions:
            raise CellError(ids, name, f"{QUESTIONS_FILE} has no such question. Use the right one.")
        first = next(iter(parse_list(choices, cell)), None)
        answers = _texts(choices, first.get("turns") if isinstance(first, dict) else first)
        if len(answers) != len(questions[name]):
            raise CellError(choices, cell, "Expected one answer for each turn of the question.")
        turns = zip(questions[name], answers, strict=True)
        return (tuple(message for turn in turns for message in exchange(*turn)),)

    def read(chunk: Chunk, _: object) -> list[tuple[Conversation]]:
        return chunk.each(answer, read_labels(chunk, ids).to_list(), chunk.values(choices))

    return TextColumns((ids, choices), read)


def _questions(answers: Table) -> dict[str | None, list[str]]:
    places = [folder / QUESTIONS_FILE for folder in (answers.folder, answers.folder / "..")]
    if (path := next((place for place in places if place.is_file()), None)) is None:
        raise InputError(
            f"{answers.name} holds Arena-Hard answers without their prompts. Put its "
            f"{QUESTIONS_FILE} in the same folder, or in the one above."
        )
    table, questions = open_table(path, answers.settings), dict[str | None, list[str]]()
    ids, text = table.require("question_id", "uid"), table.require("turns", "prompt")
    for chunk in table.chunks([ids, text]):
        turns = chunk.convert(lambda cell: _texts(text, cell), text)
        questions.update(zip(read_labels(chunk, ids), turns, strict=True))
    return questions


def _texts(column: str, turns: Any) -> list[str]:
    items = turns if isinstance(turns, list) else [turns]
    if not items:
        raise CellError(column, turns, "Expected at least one turn.")
    contents = (item.get("content", item) if isinstance(item, dict) else item for item in items)
    return [as_text(column, content) or "" for content in contents]
