"""Votes whose prompt and responses are in separate columns."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from autoeval.data.conversations import exchange, message
from autoeval.data.readers.attachments import Row
from autoeval.data.readers.chunk import CellError, Chunk, as_text
from autoeval.data.readers.formats.headings import PROMPT_COLUMNS
from autoeval.data.readers.layouts.layout import Sides, TextColumns, text_in
from autoeval.data.readers.messages import (
    LIST_OF_TEXTS,
    answered,
    is_messages,
    is_reply,
    listed_texts,
    parse_context,
    parse_list,
    parse_prompt,
    unread_images,
)
from autoeval.data.readers.notation import parse_nested
from autoeval.data.readers.table import Table
from autoeval.errors import InputError
from data_schemas.messages import Conversation, Message

_NAMES_AN_IMAGE = re.compile(
    r"(?i)data:image/\S+|[^\n]{1,300}\.(png|jpe?g|webp|gif|bmp|tiff?|avif)"
)


def texts(table: Table, seats: str = "ab") -> TextColumns:
    columns = table.require(*PROMPT_COLUMNS), *(table.require(f"response_{seat}") for seat in seats)
    is_55k = table.find("winner_model_a")
    return TextColumns(columns, _json_arrays if is_55k else _prompt_and_responses)


def images(names: str) -> Callable[[Table], TextColumns]:
    return text_in(f"prompt|caption {names}", _prompt_and_images, draws=True)


def _prompt_and_images(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
    def side(prompt: object, column: str, cell: object) -> Conversation:
        if not (images := unread_images(column, cell)):
            raise CellError(column, None, "Give the image, or remove the row.")
        return message("user", parse_prompt(columns[0], prompt)), Message("assistant", (*images,))

    return chunk.convert(
        lambda prompt, a, b: (side(prompt, columns[1], a), side(prompt, columns[2], b)), *columns
    )


def last_replies(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
    """BigCodeArena: a side's reply is the last item of the last of its messages."""

    def unpacked(value: Any) -> Any:
        return parse_nested(value) if isinstance(value, str) else value

    def side(instruction: object, states: object, seat: str) -> Conversation:
        try:
            reply = unpacked(unpacked(unpacked(states)[seat])["messages"])[-1][-1]
        except (LookupError, TypeError, ValueError):
            advice = f"Expected {seat} with its messages, each a list that ends with the text."
            raise CellError(columns[1], states, advice) from None
        return exchange(parse_prompt(columns[0], instruction), as_text(columns[1], reply) or "")

    return chunk.convert(
        lambda *cells: (side(cells[0], cells[1], "model_A"), side(cells[0], cells[1], "model_B")),
        *columns,
    )


def _prompt_and_responses(chunk: Chunk, columns: tuple[str, ...]) -> list[Row]:
    responses = (cell for column in columns[1:] for cell in chunk.values(column))
    # Only at the start: a last chunk may be one row, whose right answer is a file's name.
    if chunk.first_row == 1 and all(
        isinstance(cell, str) and _NAMES_AN_IMAGE.fullmatch(cell.strip()) for cell in responses
    ):
        raise InputError(
            f"{chunk.origin}: {columns[1]} and {columns[2]} name images, and would be judged as "
            "text. Call those columns image_a and image_b."
        )
    prompts, *others = map(chunk.values, columns)
    if all(map(is_messages, prompts)):  # not where one user has pasted some
        prompts = chunk.each(partial(parse_list, columns[0]), prompts)
    all_listed = len(chunk) > 1 and all(map(listed_texts, prompts))

    def read(*cells: object) -> Row:
        return exchanges(columns, *(as_turns(*cells, expected=all_listed) or cells))

    return chunk.each(read, prompts, *others)


def as_turns(prompt: object, *responses: object, expected: bool = False) -> list[object] | None:
    """The lists of turns that these cells spell. None for text that only happens to be a list."""
    if not (asked := listed_texts(prompt)):
        return None
    answers = list(map(listed_texts, responses))
    if all(set(own or ()) <= set(asked) for own in answers):  # as when it was to be sorted
        return None
    if expected or all(own and len(own) == len(asked) for own in answers):
        return [asked, *(own or cell for own, cell in zip(answers, responses, strict=True))]
    return None


def _json_arrays(chunk: Chunk, columns: tuple[str, ...]) -> list[Row]:
    """The 55k release, in which every array holds turns."""

    def read(*cells: object) -> Row:
        if isinstance(cells[0], str) and LIST_OF_TEXTS.match(cells[0]) and cells[0][-1] == "]":
            return exchanges(columns, *map(parse_list, columns, cells))
        return exchanges(columns, *cells)

    return chunk.convert(read, *columns)


def exchanges(columns: tuple[str, ...], prompt: object, *responses: object) -> Row:
    """Texts, or lists with one text a turn."""

    def side(column: str, response: object) -> Conversation:
        if not isinstance(prompt, list):
            reply = response if is_reply(response) else as_text(column, response)
            return answered((message("user", parse_prompt(columns[0], prompt)),), column, reply)
        if not prompt:
            raise CellError(columns[0], prompt, "Give the prompt, or remove the row.")
        if isinstance(prompt[0], dict):  # the messages so far
            return answered(parse_context(columns[0], prompt), column, response)
        if not isinstance(response, list) or len(response) != len(prompt):
            advice = (
                f"Expected a list of {len(prompt)}: one response for each item of {columns[0]}."
            )
            raise CellError(column, response, advice)
        return tuple(
            turn
            for asked, said in zip(prompt, response, strict=True)
            for turn in exchange(as_text(columns[0], asked) or "", as_text(column, said) or "")
        )

    return tuple(map(side, columns[1:], responses))
