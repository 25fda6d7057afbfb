"""Conversations, as hashable Python values."""

from typing import Literal, NamedTuple

Role = Literal["system", "user", "assistant"]


class Part(NamedTuple):
    """A piece of a message: text, or the path or data URL of an image."""

    kind: Literal["text", "image"]
    value: str


class Message(NamedTuple):
    role: Role
    content: tuple[Part, ...]


# One that is judged ends with the assistant's response; a context stops just before it.
Conversation = tuple[Message, ...]
