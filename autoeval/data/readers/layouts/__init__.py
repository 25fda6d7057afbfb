"""The ways in which a file of battles holds its text."""

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from autoeval.data.conversations import exchange, message
from autoeval.data.readers.attachments import ROWS_WITH_IMAGES, Attachments, Row, unread_images
from autoeval.data.readers.cells import read_whole_numbers
from autoeval.data.readers.chunk import CellError, Chunk, as_text
from autoeval.data.readers.layouts.preferences import preference_columns, read_sides
from autoeval.data.readers.messages import (
    is_messages,
    parse_content,
    parse_context,
    parse_conversation,
    parse_list,
    parse_prompt,
)
from autoeval.data.readers.notation import parse_nested
from autoeval.data.readers.outcomes import is_preferences
from autoeval.data.readers.table import CHUNK_ROWS, Table
from autoeval.errors import InputError
from data_schemas.messages import Conversation, Message

Sides = tuple[Conversation, Conversation]

_ARRAY_OF_TEXTS = re.compile(r"""\[\s*(["']|null\b|None\b)""")
_NAMES_AN_IMAGE = re.compile(
    r"(?i)data:image/\S+|[^\n]{1,300}\.(png|jpe?g|webp|gif|bmp|tiff?|avif)"
)


class _Layout(NamedTuple):
    columns: tuple[str, ...]
    read: Callable[[Chunk, tuple[str, ...]], list[Sides]]


class TextLayout:
    def __init__(self, table: Table, layout: _Layout) -> None:
        self._layout, self._attachments = layout, Attachments(table)
        self.columns = (*layout.columns, *self._attachments.columns)
        has_images = self._attachments.images or layout.read is _prompt_and_images
        self.chunk_rows = ROWS_WITH_IMAGES if has_images else CHUNK_ROWS

    def sides(self, chunk: Chunk) -> list[Row]:
        return self._attachments.attach(chunk, self._layout.read(chunk, self._layout.columns))


def find_text(table: Table) -> TextLayout | None:
    """None if the file has no responses. One that has only some of a layout is an error."""
    layout = _find_layout(table)
    drawn = table.find("image_a", "image_b")
    if drawn and layout and layout.read is not _prompt_and_images:
        raise InputError(
            f"{table.name} has responses in text and also {drawn}, and only one kind can be "
            "judged. Remove or rename the columns of the other."
        )
    return layout and TextLayout(table, layout)


def _find_layout(table: Table) -> _Layout | None:
    if is_preferences(table) and table.find("chosen"):
        return _Layout(preference_columns(table), _chosen_and_rejected)
    if table.find("full_conversation_a") and not table.find("conversation_a"):
        names = ("full_conversation_a", "full_conversation_b", "turn")
        return _Layout(tuple(map(table.require, names)), partial(_up_to_voted_turn, first=0))
    if table.find("conversation_a", "conversation_b"):
        sides = (table.require("conversation_a"), table.require("conversation_b"))
        if session := table.find("full_conversation"):
            return _Layout((*sides, session), _with_earlier_votes)
        # In Arena's releases that have `anony`, `turn` is a length and not the turn voted on.
        if (turn := table.find("turn")) and not table.find("anony"):
            return _Layout((*sides, turn), _up_to_voted_turn)
        return _Layout(sides, _conversations)
    for first, second in (("response_a", "response_b"), ("response_1", "response_2")):
        if table.find(first, second):
            columns = (table.require("prompt"), table.require(first), table.require(second))
            is_55k = table.find("winner_model_a")
            return _Layout(columns, _json_arrays if is_55k else _prompt_and_responses)
    for first, second in (("image_a", "image_b"), ("jpg_0", "jpg_1")):
        if table.find(first, second):
            prompt = table.find("prompt", "caption") or table.require("prompt")
            return _Layout(
                (prompt, table.require(first), table.require(second)), _prompt_and_images
            )
    if (states := table.find("states")) and (instruction := table.find("instruction")):
        return _Layout((instruction, states), _last_replies)
    return None


def _prompt_and_images(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
    def side(prompt: object, column: str, cell: object) -> Conversation:
        if not (images := unread_images(column, cell)):
            raise CellError(column, None, "Give the image, or remove the row.")
        return message("user", parse_prompt(columns[0], prompt)), Message("assistant", (*images,))

    return chunk.convert(
        lambda prompt, a, b: (side(prompt, columns[1], a), side(prompt, columns[2], b)), *columns
    )


def _last_replies(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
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


def _prompt_and_responses(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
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
    return chunk.each(partial(_exchanges, columns), prompts, *others)


def _json_arrays(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
    """The 55k release. In other layouts, text that happens to be a JSON array stays text."""

    def read(*cells: object) -> Sides:
        if isinstance(cells[0], str) and _ARRAY_OF_TEXTS.match(cells[0]) and cells[0][-1] == "]":
            return _exchanges(columns, *map(parse_list, columns, cells))
        return _exchanges(columns, *cells)

    return chunk.convert(read, *columns)


def _exchanges(columns: tuple[str, ...], prompt: object, *responses: object) -> Sides:
    """Three texts, or three lists with one text a turn."""

    def side(column: str, response: object) -> Conversation:
        if not isinstance(prompt, list):
            return exchange(parse_prompt(columns[0], prompt), as_text(column, response) or "")
        if not prompt:
            raise CellError(columns[0], prompt, "Give the prompt, or remove the row.")
        if isinstance(prompt[0], dict):  # the messages so far
            return *parse_context(columns[0], prompt), Message(
                "assistant", parse_content(column, response)
            )
        if not isinstance(response, list) or len(response) != len(prompt):
            advice = (
                f"Expected a list of {len(prompt)}: one response for each item of {columns[0]}."
            )
            raise CellError(column, response, advice)
        return tuple(
            turn
            for asked, answered in zip(prompt, response, strict=True)
            for turn in exchange(as_text(columns[0], asked) or "", as_text(column, answered) or "")
        )

    return side(columns[1], responses[0]), side(columns[2], responses[1])


def _conversations(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
    first, second = columns[:2]
    return chunk.convert(
        lambda a, b: (parse_conversation(first, a), parse_conversation(second, b)), first, second
    )


def _chosen_and_rejected(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
    def read(*cells: object) -> Sides:
        chosen, rejected = read_sides(columns, cells)
        if len(chosen) + len(rejected) > 2:
            advice = "A vote has one answer a side. Only `bench` reads lists of answers."
            raise CellError("the number of answers", len(chosen) + len(rejected), advice)
        return chosen[0], rejected[0]

    return chunk.convert(read, *columns)


def _up_to_voted_turn(chunk: Chunk, columns: tuple[str, ...], first: int = 1) -> list[Sides]:
    """MT-Bench and compar:IA store all turns, also with a vote on an earlier one."""
    turns = read_whole_numbers(chunk, columns[2], least=first) + 1 - first
    return chunk.each(
        lambda sides, turn: (_first_turns(sides[0], turn), _first_turns(sides[1], turn)),
        _conversations(chunk, columns),
        turns.to_list(),
    )


def _first_turns(conversation: Conversation, turns: int) -> Conversation:
    roles = [turn.role for turn in conversation]
    ends = [at + 2 for at, pair in enumerate(pairwise(roles)) if pair == ("user", "assistant")]
    if turns > max(len(ends), 1):
        advice = f"The conversation has only {len(ends)}. Mend `turn`, or remove the row."
        raise CellError("the number of turns up to the vote", turns, advice)
    return conversation[: ends[turns - 1]] if turns < len(ends) else conversation


def _with_earlier_votes(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
    """The 140k release: each side holds this vote's turns, and the session holds those before."""
    first, second, column = columns

    def read(cell_a: object, cell_b: object, cell: object) -> Sides:
        a, b = parse_conversation(first, cell_a), parse_conversation(second, cell_b)
        session = [] if cell is None else parse_list(column, cell)
        turns = sum(turn.role == "user" for turn in a)
        if len(session) <= turns:
            return a, b
        history_a = _history(column, session, "model_side_a")
        history_b = _history(column, session, "model_side_b")
        # The vote's turns are normally the last. Looking for them keeps later turns out.
        last = 2 * (len(session) - turns)
        start = next((at for at in range(last, -1, -2) if history_a[at : at + len(a)] == a), last)
        return history_a[:start] + a, history_b[:start] + b

    return chunk.convert(read, *columns)


def _history(column: str, session: list[Any], side: str) -> Conversation:
    messages: list[Message] = []
    for turn in session:
        if not isinstance(turn, dict) or not all(
            key in turn and isinstance(turn[key], dict | None) for key in ("user", side)
        ):
            advice = "Expected the messages user, model_side_a and model_side_b."
            raise CellError(f"a turn of {column}", turn, advice)
        asked, answered = ((turn[key] or {}).get("content") for key in ("user", side))
        messages.append(Message("user", parse_content(column, asked)))
        messages.append(Message("assistant", parse_content(column, answered)))
    return tuple(messages)
