"""What a layout is: how a file is known by its columns, and how it holds its text."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from autoeval.data.readers.attachments import Row
from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.table import Table
from data_schemas.messages import Conversation

Sides = tuple[Conversation, Conversation]
ReadText = Callable[[Chunk, tuple[str, ...]], Sequence[Row]]


class TextColumns(NamedTuple):
    """`read(chunk, columns)` gives each row's conversations: two for a vote, one for an answer."""

    columns: tuple[str, ...]
    read: ReadText
    draws: bool = False  # the responses are images


class Layout(NamedTuple):
    """One way to lay out a file.

    Attributes:
        name: What `check` calls it.
        fits: Whether a file has this layout.
        text: How it holds its text. Without it, the next layout that fits says so.
        columns: Its own names for our columns, as under [columns] in a mapping file.
    """

    name: str
    fits: Callable[[Table], object]
    text: Callable[[Table], TextColumns] | None = None
    columns: Mapping[str, str] = {}


def having(names: str) -> Callable[[Table], bool]:
    """Fits a file that has all these columns. "a|b" stands for either."""
    return lambda table: all(table.find(*name.split("|")) for name in names.split())


def text_in(names: str, read: ReadText, *, draws: bool = False) -> Callable[[Table], TextColumns]:
    """Text in these columns, written as for `having`. A file that lacks one is refused."""
    return lambda table: TextColumns(
        tuple(table.require(*name.split("|")) for name in names.split()), read, draws
    )
