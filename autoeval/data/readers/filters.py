"""Which votes are left out as they are loaded. Each filter's count is kept under its reason."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from autoeval.data.readers.table import Table
from autoeval.data.readers.tags import Tagger


class RowFilter(NamedTuple):
    """Judges each row by itself, a chunk at a time, and before models are renamed.

    Attributes:
        reason: Ends the warning "votes.csv: 3 of 40 rows ...".
        drops: True in the rows to leave out. It sees text only if the command reads it.
        tags: Further columns to read for it, by name.
    """

    reason: str
    drops: Callable[[pl.DataFrame], pl.Series]
    tags: Mapping[str, Tagger] = {}


class TableFilter(NamedTuple):
    """Compares votes, so it sees all at once. It gives its own warnings.

    A vote's `file` is its place among the tables that `drops` is given too.
    """

    reason: str
    drops: Callable[[pl.DataFrame, Sequence[Table]], tuple[pl.Series, list[str]]]
    tags: Mapping[str, Tagger] = {}


Filter = RowFilter | TableFilter

# Rows without an outcome count here too. They are not parsed, so no filter sees them.
NO_VOTE = RowFilter("have no vote", lambda battles: battles["count"] == 0)

FILTERS: list[Filter] = [NO_VOTE]  # those of every command
