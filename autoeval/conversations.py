"""Building conversations, naming them by content, and moving them in and out of tables."""

from collections.abc import Sequence

import polars as pl

from autoeval.hashing import digest
from data_schemas.messages import Conversation, Message, Part, Role
from data_schemas.tables import CONVERSATION, TEXT


def message(role: Role, text: str) -> Message:
    return Message(role, (Part("text", text),))


def exchange(prompt: str, response: str) -> Conversation:
    """A conversation of one turn."""
    return (message("user", prompt), message("assistant", response))


def text_of(turn: Message) -> str:
    return "\n".join(part.value for part in turn.content if part.kind == "text")


def as_chat(conversation: Conversation) -> list[dict[str, str]]:
    """The layout that chat templates and OpenAI-compatible servers take."""
    return [{"role": turn.role, "content": text_of(turn)} for turn in conversation]


def conversation_key(conversation: Conversation) -> str:
    return digest(conversation)


def prompt_key(conversation: Conversation) -> str:
    """Names the first user message. Case and spacing do not make a prompt a different one."""
    first = next(turn for turn in conversation if turn.role == "user")
    return digest(
        [
            " ".join(value.casefold().split()) if kind == "text" else value
            for kind, value in first.content
        ]
    )


def to_series(conversations: Sequence[Conversation]) -> pl.Series:
    rows = [
        [
            {"role": turn.role, "content": [part._asdict() for part in turn.content]}
            for turn in conversation
        ]
        for conversation in conversations
    ]
    return pl.Series(rows, dtype=CONVERSATION)


def from_series(series: pl.Series) -> list[Conversation]:
    return [
        tuple(
            Message(turn["role"], tuple(Part(**part) for part in turn["content"])) for turn in row
        )
        for row in series.to_list()
    ]


def text_columns(side_a: Sequence[Conversation], side_b: Sequence[Conversation]) -> pl.DataFrame:
    """The text columns of a battle table."""
    pairs = list(zip(side_a, side_b, strict=True))
    return pl.DataFrame(
        {
            "conversation_a": to_series(side_a),
            "conversation_b": to_series(side_b),
            "key_a": [conversation_key(side) for side in side_a],
            "key_b": [conversation_key(side) for side in side_b],
            # The lower key, so that the seats do not matter when the two sides' prompts differ.
            "prompt_key": [min(map(prompt_key, pair)) for pair in pairs],
            "turns": [max(map(count_turns, pair)) for pair in pairs],
        },
        schema=TEXT,
    )


def count_turns(conversation: Conversation) -> int:
    return sum(turn.role == "user" for turn in conversation)
