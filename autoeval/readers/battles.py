"""Files of votes, as one battle table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from autoeval.conversations import text_columns
from autoeval.errors import InputError
from autoeval.progress import note
from autoeval.readers.cells import read_labels, read_names, read_times, read_whole_numbers
from autoeval.readers.chunk import Chunk
from autoeval.readers.formats import open_table
from autoeval.readers.layouts import find_text
from autoeval.readers.outcomes import (
    FLAG_COLUMNS,
    has_soft_votes,
    read_flag,
    read_flags,
    read_shares,
    read_winners,
)
from autoeval.readers.sources import expand_sources
from autoeval.readers.table import CHUNK_ROWS, Table
from autoeval.readers.tags import Tagger
from autoeval.spool import Spool
from data_schemas.tables import DETAILS, TEXT, VOTES

_DETAIL_COLUMNS = {
    "prompt_id": ("prompt_id",),
    "visit_id": ("visit_id", "evaluation_session_id"),
    "time": (
        "tstamp",
        "timestamp",
        "created_at",
        "date",
        "time",
    ),  # beside a date, `time` is the time of day
    "language": ("language",),
}


def read_battles(
    sources: Sequence[str | Path],
    *,
    text: bool = True,
    names: bool = True,
    keep: Sequence[str] = (),
    tags: Mapping[str, Tagger] | None = None,
    spool: Spool | None = None,
    lean: bool = False,
) -> pl.DataFrame:
    """Reads votes into one table: VOTES, then the DETAILS and TEXT that any source has.

    Args:
        sources: Files, folders, globs or `hf://datasets/...` addresses.
        text: Whether to read conversations. They are null for a source that has none.
        names: Whether every source must name its models.
        keep: Columns to carry along unchanged, each as `raw.NAME`.
        tags: Further text columns to make, by name.
        spool: Where to keep the conversations, in place of memory.
        lean: For a board alone: names are categorical, and of the DETAILS, which are all still
            checked, only `prompt_id` is kept.
    """
    paths = expand_sources(sources)
    files = [_BattleFile(open_table(path), text, names, keep, tags or {}, lean) for path in paths]
    frames = [spool.keep(frame) if spool else frame for frame in _read(files, rows=None)]
    try:
        return pl.concat(frames, how="vertical_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"The values of {', '.join(keep)} have no type in common. "
            "Give them the same shape in every row and file."
        ) from error


def iter_battles(
    sources: Sequence[str | Path], *, names: bool = True, rows: int = CHUNK_ROWS
) -> Iterator[pl.DataFrame]:
    """The table of `read_battles`, at most `rows` rows at a time. Every source must have text."""
    if rows < 1:
        raise InputError(f"rows is {rows}. It must be 1 or more.")
    files = [_BattleFile(open_table(path), True, names, (), {}) for path in expand_sources(sources)]
    for file in files:
        if file.text is None:
            raise file.table.lacks(
                "text",
                "It needs prompt, response_a and response_b, or conversation_a and conversation_b.",
            )
    return _read(files, rows)


class _BattleFile:
    """Which of a file's columns means what. Making one checks that none is missing."""

    def __init__(
        self,
        table: Table,
        text: bool,
        names: bool,
        keep: Sequence[str],
        tags: Mapping[str, Tagger],
        lean: bool = False,
    ) -> None:
        self.table, self.lean = table, lean
        seats = {"model_a": table.find("model_a", "model_0"), "model_b": table.find("model_b")}
        if table.find("model_0"):
            seats["model_b"] = table.find("model_b", "model_1")
        named = names or any(seats.values())
        self.models = {name: found or table.require(name) for name, found in seats.items() if named}
        self.winners, self._read_outcomes = _outcome_reader(table)
        self.voted = table.find("has_label")
        self.count = table.find("count")
        details = {name: table.find(*spellings) for name, spellings in _DETAIL_COLUMNS.items()}
        self.details = {name: column for name, column in details.items() if column}
        if lean:  # a flat column of labels cannot fail its check, so it need not be read
            for name in ("visit_id", "language"):
                if name in self.details and table.is_flat(self.details[name]):
                    del self.details[name]
        self.text = find_text(table) if text else None
        self.kept = {f"raw.{name}": table.require(name) for name in keep}
        self.tags = {name: tagger(table) for name, tagger in tags.items()}

    def frames(self, rows: int | None) -> Iterator[pl.DataFrame]:
        columns = [
            *self.models.values(),
            *self.winners,
            *filter(None, (self.count, self.voted)),
            *self.details.values(),
            *(self.text.columns if self.text else []),
            *self.kept.values(),
            *(column for tagging in self.tags.values() for column in tagging.columns),
        ]
        most, unvoted = self.text.chunk_rows if self.text else self.table.bulk_rows, 0
        for chunk in self.table.chunks(columns, min(rows or most, most)):
            voted = chunk.only(read_flag(chunk, self.voted) == 1) if self.voted else chunk
            unvoted += len(chunk) - len(voted)
            if len(voted):
                yield self._frame(voted)
        if unvoted:
            note(f"{self.table.path}: {unvoted:,} rows have no vote, by {self.voted}.")

    def _frame(self, chunk: Chunk) -> pl.DataFrame:
        columns = {
            name: read_names(chunk, column, categorical=self.lean)
            for name, column in self.models.items()
        }
        columns |= self._read_outcomes(chunk)
        if self.count:
            columns["count"] = read_whole_numbers(chunk, self.count, least=0)
        else:
            columns["count"] = pl.repeat(1, len(chunk), dtype=pl.Int64, eager=True)
        for name, column in self.details.items():
            columns[name] = (read_times if name == "time" else read_labels)(chunk, column)
        if self.text:
            columns |= text_columns(*zip(*self.text.sides(chunk), strict=True)).to_dict()
        columns |= {name: chunk.unchanged(column) for name, column in self.kept.items()}
        columns |= {name: tagging.read(chunk) for name, tagging in self.tags.items()}
        frame = pl.DataFrame(columns)
        return frame.filter(columns["count"] > 0) if self.count else frame


def _outcome_reader(table: Table) -> tuple[list[str], Callable[[Chunk], dict[str, pl.Series]]]:
    if not (winner := table.find("winner", "human_vote")):
        if table.find(*FLAG_COLUMNS):
            flags = [table.require(name) for name in FLAG_COLUMNS]
            return flags, partial(read_flags, columns=flags)
        if share := table.find("label_0"):
            return [share], partial(read_shares, column=share)
        winner = table.require("winner")
    return [winner], partial(read_winners, column=winner, soft=has_soft_votes(table, winner))


def _read(files: Sequence[_BattleFile], rows: int | None) -> Iterator[pl.DataFrame]:
    """Every file's chunks, each with all the columns that any of the files has."""
    schema = dict(VOTES)
    details = ["prompt_id"] if files[0].lean else DETAILS
    schema |= {name: DETAILS[name] for name in details if any(name in f.details for f in files)}
    if any(file.text for file in files):
        schema |= TEXT
    empty = True
    for file in files:
        for frame in file.frames(rows):
            if frame.height:
                empty = False
                absent = {name: pl.lit(None, schema[name]) for name in schema if name not in frame}
                yield frame.with_columns(**absent).select(*schema, *file.kept, *file.tags)
    if empty:
        paths = ", ".join(str(file.table.path) for file in files)
        raise InputError(f"There are no votes in {paths}: every count or has_label is 0. Check it.")
