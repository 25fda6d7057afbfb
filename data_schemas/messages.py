"""Conversations, as hashable Python values."""

from typing import Literal, NamedTuple

Role = Literal["system", "user", "assistant"]


class Part(NamedTuple):
    """A piece of a message.

    An image is named as `autoeval.data.images` describes; in a result or a pack it is a data URL.
    Tests are the source that checks an answer to a user's message, and no target is shown them.
    """

    kind: Literal["text", "image", "tests"]
    value: str


class Message(NamedTuple):
    role: Role
    content: tuple[Part, ...]


# One that is judged ends with the assistant's response; a context stops just before it.
Conversation = tuple[Message, ...]
