"""Files of prompts without answers."""

from pathlib import Path

from autoeval.data.conversations import message
from autoeval.data.readers.attachments import ROWS_WITH_IMAGES, Attachments
from autoeval.data.readers.chunk import CellError
from autoeval.data.readers.decoding import File, Text
from autoeval.data.readers.formats import open_table
from autoeval.data.readers.messages import parse_context, parse_prompt
from autoeval.data.readers.sources import expand_sources
from autoeval.errors import InputError
from data_schemas.messages import Conversation


def read_prompts(source: str | Path) -> list[Conversation]:
    """The distinct contexts: from `prompt` or `messages`, or one for each line of a .txt file."""
    contexts = [context for path in expand_sources([source]) for context in _contexts(path)]
    if not contexts:
        raise InputError(f"{source} holds no prompt. Write one on each line.")
    return list(dict.fromkeys(contexts))


def _contexts(path: Path) -> list[Conversation]:
    if path.suffix.lower() == ".txt":
        lines = map(str.strip, Text(File(path)).lines())
        return [(message("user", line),) for line in lines if line]
    table = open_table(path)
    chat = table.find("messages", "conversation")
    column = chat or table.require("prompt")

    def read(cell: object) -> Conversation:
        if not chat:
            return (message("user", parse_prompt(column, cell)),)
        if (context := parse_context(column, cell))[-1].role != "user":
            raise CellError(
                column, cell, "End it with the user's message, which is to be answered."
            )
        return context

    attachments = Attachments(table)
    return [
        context
        for chunk in table.chunks([column, *attachments.columns], ROWS_WITH_IMAGES)
        for (context,) in attachments.attach(chunk, [(one,) for one in chunk.convert(read, column)])
    ]
