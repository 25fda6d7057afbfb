"""Building conversations, naming them by content, and moving them in and out of tables."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from autoeval.data.images import data_url, image_digest, images_in
from autoeval.data.spool import loaded
from autoeval.runtime.hashing import digest
from data_schemas.messages import Conversation, Message, Part, Role
from data_schemas.tables import PART, TEXT

TOOL_RESULT = "tool_response"  # the tag around it, in a message of the user's

_REASONING = ("thinking", "redacted_thinking", "reasoning")  # types of a part


def message(role: Role, text: str) -> Message:
    return Message(role, (Part("text", text),))


def exchange(prompt: str, response: str) -> Conversation:
    """A conversation of one turn."""
    return (message("user", prompt), message("assistant", response))


def tagged(tag: str, text: str) -> str:
    return f"<{tag}>\n{text}\n</{tag}>"


def text_of(turn: Message) -> str:
    return "\n".join(part.value for part in turn.content if part.kind == "text")


def conversation_key(conversation: Conversation) -> str:
    return digest([(role, list(map(_named, content))) for role, content in conversation])


def context_key(context: Conversation) -> str:
    """Names what a target is given, which leaves out any tests."""
    return conversation_key(tuple(Message(role, _asked(content)) for role, content in context))


def loose_key(context: Conversation) -> str:
    """For finding a recorded answer. Saving a file may change line endings, or trim a cell."""

    def plain(part: Part) -> Part:
        return part._replace(value=unix_lines(part.value).strip()) if part.kind == "text" else part

    return context_key(tuple(Message(role, (*map(plain, content),)) for role, content in context))


def unix_lines(text: str) -> str:
    return re.sub(r"\r*\n|\r", "\n", text)


def tests_of(conversation: Conversation) -> str | None:
    """Those that came with the last of the user's messages."""
    asked = next(turn for turn in reversed(conversation) if turn.role == "user")
    return "\n".join(part.value for part in asked.content if part.kind == "tests") or None


def _asked(content: tuple[Part, ...]) -> tuple[Part, ...]:
    return tuple(part for part in content if part.kind != "tests")


def _named(part: Part) -> Part:
    return Part("image", image_digest(part)) if part.kind == "image" else part


def prompt_key(conversation: Conversation) -> str:
    """Names the first user message. Case and spacing do not make a prompt a different one."""
    first = next(turn for turn in conversation if turn.role == "user")
    return digest(
        [
            folded(value) if kind == "text" else value
            for kind, value in map(_named, _asked(first.content))
        ]
    )


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def to_series(conversations: Sequence[Conversation]) -> pl.Series:
    """Built from flat columns, which polars takes many times faster than nested dictionaries."""
    turns = [turn for conversation in conversations for turn in conversation]
    parts = [part for turn in turns for part in turn.content]
    flat_parts = pl.DataFrame(
        {"kind": [part.kind for part in parts], "value": [part.value for part in parts]},
        schema=PART.to_schema(),
    )
    flat_turns = pl.DataFrame(
        {
            "role": pl.Series([turn.role for turn in turns], dtype=pl.String),
            "content": _nest(flat_parts, [len(turn.content) for turn in turns]),
        }
    )
    return _nest(flat_turns, [len(conversation) for conversation in conversations]).alias("")


def from_series(series: pl.Series) -> list[Conversation]:
    flat_turns, turn_counts = _flatten(loaded(series))
    flat_parts, part_counts = _flatten(flat_turns["content"])
    parts = map(Part, flat_parts["kind"].to_list(), flat_parts["value"].to_list())
    contents = (tuple(islice(parts, count)) for count in part_counts)
    turns = map(Message, flat_turns["role"].to_list(), contents)
    return [tuple(islice(turns, count)) for count in turn_counts]


def _nest(items: pl.DataFrame, lengths: list[int]) -> pl.Series:
    """Consecutive rows as lists of structs, of those lengths."""
    counts = np.array(lengths, dtype=np.int64)
    owners = pl.Series("owner", np.repeat(np.arange(len(counts)), counts)).set_sorted()
    filled = items.to_struct("item").to_frame().group_by(owners, maintain_order=True).all()["item"]
    # No group is made for an empty list, so each of those points at one that is added last.
    places = np.where(counts > 0, np.cumsum(counts > 0) - 1, len(filled))
    return filled.append(pl.Series([[]], dtype=filled.dtype)).gather(places)


def _flatten(lists: pl.Series) -> tuple[pl.DataFrame, list[int]]:
    """The inverse of `_nest`."""
    if lists.has_nulls():
        raise ValueError("A row has no conversation: leave out rows without text first.")
    return lists.explode(empty_as_null=False).struct.unnest(), lists.list.len().to_list()


def keyed(conversations: Sequence[Conversation], seat: str = "") -> dict[str, pl.Series]:
    """The columns `conversation` and `key`, with a suffix such as "_a"."""
    keys = pl.Series(map(conversation_key, conversations), dtype=pl.String)
    return {f"conversation{seat}": to_series(conversations), f"key{seat}": keys}


def text_columns(side_a: Sequence[Conversation], side_b: Sequence[Conversation]) -> pl.DataFrame:
    """The text columns of a battle table."""
    pairs = list(zip(side_a, side_b, strict=True))
    return pl.DataFrame(
        {
            **keyed(side_a, "_a"),
            **keyed(side_b, "_b"),
            # The lower key, so that the seats do not matter when the two sides' prompts differ.
            "prompt_key": [min(map(prompt_key, {a[:-1], b[:-1]})) for a, b in pairs],
            "turns": [max(map(count_turns, pair)) for pair in pairs],
        },
        schema=TEXT,
    )


def count_turns(conversation: Conversation) -> int:
    return sum(map(opens_turn, conversation))


def opens_turn(turn: Message) -> bool:
    """A tool's result goes on with the turn in which it was called."""
    if turn.role != "user":
        return False
    text = turn.content[0].value if turn.content else ""
    return not (text.startswith(f"<{TOOL_RESULT}>") and text.endswith(f"</{TOOL_RESULT}>"))


def chat_messages(context: Conversation, system_prompt: str | None = None) -> list[dict[str, Any]]:
    """In OpenAI's layout, where only a message with an image is a list of parts."""
    return [
        {"role": turn.role, "content": _content(turn)}
        for turn in instructed(context, system_prompt)
    ]


def instructed(context: Conversation, system_prompt: str | None) -> Conversation:
    if system_prompt is None:
        return context
    if context[0].role == "system":  # many templates allow only one system message
        return (message("system", f"{system_prompt}\n\n{text_of(context[0])}"), *context[1:])
    return (message("system", system_prompt), *context)


def _content(turn: Message) -> str | list[dict[str, Any]]:
    if not images_in((turn,)):
        return text_of(turn)
    return [
        {"type": "text", "text": part.value}
        if part.kind == "text"
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in turn.content
        if part.kind != "tests"
    ]


def reasoning_in(content: object) -> str:
    """The words of those parts of a message that are reasoning, as servers write them."""
    parts = content if isinstance(content, list) else [content]
    return "".join(_words(part) for part in parts if is_reasoning(part))


def is_reasoning(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in _REASONING


def _words(value: object) -> str:
    if isinstance(value, dict):
        value = [value.get(key) for key in ("thinking", "reasoning", "summary", "text")]
    if isinstance(value, list):
        return "".join(map(_words, value))
    return without_lone_surrogates(value) if isinstance(value, str) else ""


def without_lone_surrogates(text: str) -> str:
    """Half of a character, as when an emoji was cut, becomes U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
