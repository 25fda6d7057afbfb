"""Recorded answers: as messages, as a prompt and a response, or as an image."""

from autoeval.data.conversations import exchange, message
from autoeval.data.readers.attachments import Row, unread_images
from autoeval.data.readers.chunk import CellError, Chunk, as_text
from autoeval.data.readers.layouts.layout import TextColumns
from autoeval.data.readers.messages import (
    is_messages,
    parse_context,
    parse_conversation,
    parse_prompt,
)
from autoeval.data.readers.table import Table
from data_schemas.messages import Message


def in_messages(table: Table) -> TextColumns:
    columns = table.find("conversation", "messages"), table.find("response", "output")
    return TextColumns(tuple(filter(None, columns)), _chats)


def _chats(chunk: Chunk, columns: tuple[str, ...]) -> list[Row]:
    """Messages, with the response as the last of them or in a column of its own."""

    def answered(messages: object, cell: object) -> Row:
        turns = parse_context(columns[0], messages)
        response = message("assistant", as_text(columns[1], cell) or "")
        if turns[-1].role == "assistant" and turns[-1] != response:
            advice = f"{columns[0]} ends with another one. Keep only the one to be judged."
            raise CellError(columns[1], cell, advice)
        return (turns if turns[-1] == response else (*turns, response),)

    if len(columns) == 1:
        return chunk.convert(lambda cell: (parse_conversation(columns[0], cell),), *columns)
    return chunk.convert(answered, *columns)


def texts(chunk: Chunk, columns: tuple[str, ...]) -> list[Row]:
    def read(prompt: object, response: object) -> Row:
        return (exchange(parse_prompt(columns[0], prompt), as_text(columns[1], response) or ""),)

    if all(map(is_messages, chunk.values(columns[0]))):
        return _chats(chunk, columns)
    return chunk.convert(read, *columns)


def images(chunk: Chunk, columns: tuple[str, ...]) -> list[Row]:
    def read(prompt: object, image: object) -> Row:
        asked = message("user", parse_prompt(columns[0], prompt))
        return ((asked, Message("assistant", tuple(unread_images(columns[1], image)))),)

    return chunk.convert(read, *columns)
