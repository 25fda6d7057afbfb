"""Rows of a chosen and a rejected answer, as preference data sets and RewardBench hold them."""

import re
from collections.abc import Sequence

from autoeval.data.conversations import message
from autoeval.data.readers.chunk import CellError, Chunk, as_text
from autoeval.data.readers.layouts.layout import Sides, TextColumns
from autoeval.data.readers.messages import (
    parse_content,
    parse_context,
    parse_conversation,
    parse_list,
    parse_prompt,
    unpacked,
)
from autoeval.data.readers.outcomes import is_preferences
from autoeval.data.readers.table import Table
from data_schemas.messages import Conversation, Message

_SPEAKER = re.compile(r"(?:^\s*|\n\n)(Human|Assistant): ?")


def fits(table: Table) -> bool:
    return is_preferences(table) and bool(table.find("chosen"))


def text_columns(table: Table) -> TextColumns:
    return TextColumns(preference_columns(table), _chosen_and_rejected)


def _chosen_and_rejected(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
    def read(*cells: object) -> Sides:
        chosen, rejected = read_sides(columns, cells)
        if len(chosen) + len(rejected) > 2:
            advice = "A vote has one answer a side. Only `bench` reads lists of answers."
            raise CellError("the number of answers", len(chosen) + len(rejected), advice)
        return chosen[0], rejected[0]

    return chunk.convert(read, *columns)


def preference_columns(table: Table) -> tuple[str, ...]:
    """Without a column for the prompt, each side is a whole conversation."""
    prompt = table.find("prompt", "question", "instruction", "input")
    more = table.find("input") if prompt == table.find("instruction") else None  # as in Alpaca
    return table.require("chosen"), table.require("rejected"), *filter(None, [prompt, more])


def read_sides(
    columns: Sequence[str], cells: Sequence[object], *, listed: bool = False
) -> tuple[list[Conversation], list[Conversation]]:
    """The chosen answers and the rejected ones, each with its context."""
    chosen, rejected, *prompt = map(unpacked, columns, cells)
    context: Conversation = ()
    if prompt and isinstance(prompt[0], list):
        context = parse_context(columns[2], prompt[0])
    elif prompt:
        texts = parse_prompt(columns[2], prompt[0]), *map(as_text, columns[3:], prompt[1:])
        context = (message("user", "\n\n".join(filter(None, texts))),)
    return (
        _answers(columns[0], chosen, context, listed),
        _answers(columns[1], rejected, context, listed),
    )


def _answers(column: str, cell: object, context: Conversation, listed: bool) -> list[Conversation]:
    items = parse_list(column, cell) if listed or isinstance(cell, list) else [cell]
    if not items:
        raise CellError(column, cell, "It has no answer. Add one, or remove the row.")
    if not isinstance(first := items[0], dict):
        texts = [as_text(column, text) or "" for text in items]
        if not context:
            return [_transcript(column, text) for text in texts]
        return [(*context, message("assistant", text)) for text in texts]
    if context and len(items) == 1 and first.get("role") == "assistant":  # the reply, as in TRL
        return [(*context, Message("assistant", parse_content(column, first.get("content"))))]
    return [parse_conversation(column, items)]


def _transcript(column: str, text: str) -> Conversation:
    """As in Anthropic's HH-RLHF."""
    before, *parts = _SPEAKER.split(text)
    if before or not parts:
        advice = "Add a column `prompt`, or give the whole conversation as a list of messages."
        raise CellError(column, text, advice)
    turns = zip(parts[::2], parts[1::2], strict=True)
    return parse_conversation(column, [{"role": role, "content": said} for role, said in turns])
