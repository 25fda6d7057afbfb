"""Recorded answers: as messages, as a prompt and a response, or as an image."""

import re

from autoeval.data.conversations import message, reasoning_in, text_of
from autoeval.data.readers.attachments import Row
from autoeval.data.readers.chunk import CellError, Chunk, as_text
from autoeval.data.readers.layouts.layout import TextColumns
from autoeval.data.readers.layouts.responses import as_turns, exchanges
from autoeval.data.readers.messages import (
    answered,
    is_messages,
    is_reply,
    parse_context,
    parse_conversation,
    parse_list,
    parse_prompt,
    unpacked_reply,
    unread_images,
)
from autoeval.data.readers.notation import nested_or_text
from autoeval.data.readers.table import Table
from autoeval.data.readers.tool_use import with_own_steps
from data_schemas.messages import Conversation, Message

_PARTS = re.compile(r"""\[\s*\{\s*["']type["']:\s*["'](?:thinking|reasoning)["']""")


def in_messages(table: Table) -> TextColumns:
    columns = (
        table.find("conversation", "messages", "conversations"),
        table.find("response", "output"),
    )
    return TextColumns(tuple(filter(None, columns)), _chats)


def _chats(chunk: Chunk, columns: tuple[str, ...]) -> list[Row]:
    """Messages, with the response as the last of them or in a column of its own."""

    def apart(messages: object, cell: object) -> Row:
        turns = parse_context(columns[0], messages)
        response = _response(columns[1], cell := _unpacked(cell))
        if turns[-1].role != "assistant":  # a tool's result in it was given, like the rest
            return _reasoned((*map(Message._make, turns), *response), cell)
        if turns[-len(response) :] != response:
            advice = f"{columns[0]} ends with another one. Keep only the one to be judged."
            raise CellError(columns[1], cell, advice)
        return _reasoned(turns, cell)

    def whole(cell: object) -> Row:
        messages = parse_list(columns[0], cell)
        turns, last = parse_conversation(columns[0], messages), messages[-1]
        return _reasoned(turns, last.get("content") if isinstance(last, dict) else None)

    return chunk.convert(whole if len(columns) == 1 else apart, *columns)


def _response(column: str, cell: object) -> Conversation:
    """A list of texts could be turns or samples, and is refused."""
    is_parts = isinstance(cell, list) and cell and all(isinstance(part, dict) for part in cell)
    return answered((), column, cell if is_parts or is_reply(cell) else as_text(column, cell))


def _unpacked(response: object) -> object:
    """A CSV cell holds parts as text. Only those with reasoning are told from an answer in JSON."""
    if isinstance(response, str) and _PARTS.match(response):
        return nested_or_text(response)
    return unpacked_reply(response)


def _reasoned(turns: Conversation, content: object) -> Row:
    """Parts that are reasoning go in front, in tags, to be set apart as all reasoning is."""
    (turns,) = with_own_steps([turns])
    if not (reasoning := reasoning_in(content).replace("</think>", "")):
        return (turns,)
    answer = message("assistant", f"<think>{reasoning}</think>{text_of(turns[-1])}")
    return ((*turns[:-1], answer),)


def texts(chunk: Chunk, columns: tuple[str, ...]) -> list[Row]:
    def read(prompt: object, response: object) -> Row:
        if turns := as_turns(prompt, response):
            return exchanges(columns, *turns)
        answer = _response(columns[1], response := _unpacked(response))
        return _reasoned((message("user", parse_prompt(columns[0], prompt)), *answer), response)

    if all(map(is_messages, chunk.values(columns[0]))):
        return _chats(chunk, columns)
    return chunk.convert(read, *columns)


def images(chunk: Chunk, columns: tuple[str, ...]) -> list[Row]:
    def read(prompt: object, image: object) -> Row:
        asked = message("user", parse_prompt(columns[0], prompt))
        return ((asked, Message("assistant", tuple(unread_images(columns[1], image)))),)

    return chunk.convert(read, *columns)
