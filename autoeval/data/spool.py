"""Conversations kept on disk, so that an arena's text need not fit in memory.

A table's conversation column holds either the text or, once spooled, where it is. The functions
here and `from_series` take both kinds, and read only the rows that they are given.
"""

import weakref
from collections.abc import Callable, Iterator
from itertools import count
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import TypeVar

import polars as pl

from autoeval.errors import RunError
from data_schemas.tables import CONVERSATION, SPOOLED

T = TypeVar("T", pl.Series, pl.DataFrame)

SLICE_ROWS = 1000  # whose text is in memory at once, in a pass over a whole table
_SLICE_BYTES = 4 * 2**20

_CONVERSATIONS = pl.selectors.matches("^conversation(_[ab])?$")
_RECORD = pl.Struct({"turns": CONVERSATION})

_numbers = count()
_spools = weakref.WeakValueDictionary[int, "Spool"]()


class Spool:
    """Its tables can be read while it is held. Its file has no name, so a kill leaves no text."""

    def __init__(self) -> None:
        self._file, self._number, self._size = TemporaryFile(buffering=0), next(_numbers), 0  # noqa: SIM115
        self._seeking = Lock()  # threads share the file's position
        weakref.finalize(self, self._file.close)
        _spools[self._number] = self

    def keep(self, table: pl.DataFrame) -> pl.DataFrame:
        """The table with its conversations moved to disk."""
        return table.with_columns(self._written(column) for column in table.select(_CONVERSATIONS))

    def _written(self, conversations: pl.Series) -> pl.Series:
        records = conversations.to_frame("turns").to_struct().struct.json_encode()
        sizes = records.str.len_bytes().cast(pl.Int64)
        places = pl.DataFrame(
            {
                "spool": pl.repeat(self._number, len(sizes), eager=True),
                "start": self._size + sizes.cum_sum() - sizes,
                "size": sizes,
                "response_length": response_lengths(conversations),
            }
        )
        self._append(records.str.join().cast(pl.Binary).item())
        spooled = pl.when(conversations.is_not_null()).then(places.to_struct().cast(SPOOLED))
        return pl.select(spooled.alias(conversations.name)).to_series()

    def _append(self, content: bytes) -> None:
        end = self._size + len(content)
        try:
            with self._seeking:
                self._file.seek(self._size)
                while self._size < end:
                    self._size += self._file.write(content[self._size - end :])
        except OSError as error:
            raise RunError(
                f"The text cannot be kept in {gettempdir()} ({error.strerror}). Set TMPDIR to a "
                "folder with room for all of it, uncompressed."
            ) from error

    def _read(self, start: int, size: int) -> bytes:
        with self._seeking:
            self._file.seek(start)
            return self._file.read(size)


def loaded(conversations: pl.Series) -> pl.Series:
    if conversations.dtype != SPOOLED:
        return conversations
    places = conversations.struct.unnest().select("spool", "start", "size").iter_rows()
    records = [
        None if spool is None else _spools[spool]._read(start, size)
        for spool, start, size in places
    ]
    text = pl.Series(records, dtype=pl.Binary).cast(pl.String)
    return text.str.json_decode(_RECORD).struct.field("turns").alias(conversations.name)


def with_text(table: pl.DataFrame) -> pl.DataFrame:
    """The table with its conversations in memory: for a sample, or a slice."""
    return table.with_columns(map(loaded, table.select(_CONVERSATIONS)))


def slices(table: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """At least one, each with little enough text to load: the longer the texts, the fewer rows."""
    spooled = (column for column in table if column.dtype == SPOOLED)
    size = sum(int(column.struct.field("size").cast(pl.Int64).sum()) for column in spooled)
    rows = min(SLICE_ROWS, _SLICE_BYTES * table.height // (size + 1) + 1)
    return (table.slice(at, rows) for at in range(0, max(table.height, 1), rows))


def measured(conversations: pl.Series, measure: Callable[[pl.Series], T]) -> T:
    """What `measure` says of each conversation, read a slice at a time."""
    return pl.concat(measure(loaded(rows.to_series())) for rows in slices(conversations.to_frame()))


def response_lengths(conversations: pl.Series) -> pl.Series:
    """Characters in each last message. A backtest asks so often that spooling notes it."""
    if conversations.dtype == SPOOLED:
        return conversations.struct.field("response_length").cast(pl.Float64)
    part = pl.element().struct
    characters = part.field("value").str.len_chars() * (part.field("kind") == "text")
    parts = conversations.list.last().struct.field("content")
    return parts.list.eval(characters).list.sum().cast(pl.Float64)
