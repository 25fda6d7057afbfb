"""One run's reading of its files: the user's settings, and what was left out."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import get_args

import polars as pl

from autoeval.data.readers.annotators import with_annotators
from autoeval.data.readers.formats import open_table
from autoeval.data.readers.formats.typed import PandasTable, PolarsTable
from autoeval.data.readers.layouts import ANSWER_LAYOUTS, VOTE_LAYOUTS, own_columns, unfolded
from autoeval.data.readers.mapping import MappedTable, find_field
from autoeval.data.readers.names import Names
from autoeval.data.readers.sources import InMemory, Sources, as_sources, expand_sources, files_at
from autoeval.data.readers.table import Table
from autoeval.data.readers.unfolding import UnfoldedTable
from data_schemas.reading import AnswerColumn, PromptPart, ReadSettings, SharedColumn, VoteColumn


class Reader:
    def __init__(self, settings: ReadSettings | None = None) -> None:
        self.settings = settings or ReadSettings()
        self.names = Names(self.settings)
        self._files_at = cache(files_at)  # a run asks the hub once, and sees one state of a folder
        self._files: dict[Path | InMemory, Table] = {}
        self._tables: dict[tuple[Path | InMemory, bool], Table] = {}

    def open(self, sources: Sources, *, answers: bool = False) -> list[Table]:
        """A table for each file. One that is opened again is the same table."""
        named = as_sources(sources)
        in_memory = [source for source in named if isinstance(source, InMemory)]
        others = [source for source in named if not isinstance(source, InMemory)]
        paths = expand_sources(others, self._files_at) if others or not named else []
        tables = []
        for source in list[Path | InMemory](paths) + in_memory:
            if source not in self._files:
                self._files[source] = self._opened(source)
            if (source, answers) not in self._tables:
                self._tables[source, answers] = self._mapped(self._files[source], answers)
            tables.append(self._tables[source, answers])
        return tables

    @property
    def warnings(self) -> list[str]:
        tables = dict.fromkeys(self._tables.values())
        texts = (text for table in tables for text in (*table.warnings, *left_out_warnings(table)))
        return list(dict.fromkeys(texts))

    def _opened(self, source: Path | InMemory) -> Table:
        if isinstance(source, Path):
            return open_table(source, self.settings)
        if isinstance(source.table, pl.DataFrame | pl.LazyFrame):
            return PolarsTable(str(source), Path(), "polars", source.table.lazy, self.settings)
        return PandasTable(str(source), source.table, self.settings)

    def _mapped(self, table: Table, answers: bool) -> Table:
        table = table if answers else unfolded(table)
        own = get_args(AnswerColumn if answers else VoteColumn)
        columns: dict[str, str] = {
            ours: theirs
            for ours, theirs in self.settings.columns.items()
            if ours in (*own, *get_args(SharedColumn))
        }
        if isinstance(table, UnfoldedTable) and table.gives_outcomes:  # by the mapping's entry
            columns.pop("winner", None)
        renamed = [theirs for ours, theirs in columns.items() if theirs and theirs != ours]
        if answers and not columns.keys() & own:  # then the mapping was written for the votes
            columns = {
                ours: theirs
                for ours, theirs in columns.items()
                if (find_field(table, theirs) and not table.find(ours))
                or (ours in get_args(PromptPart) and (not theirs or find_field(table, theirs)))
            }
        elif renamed and not any(find_field(table, theirs) for theirs in renamed):
            table.warnings.append(f"{table.name} has none of the mapping's columns.")
            columns = {ours: theirs for ours, theirs in columns.items() if not theirs}
        columns = {**own_columns(table, ANSWER_LAYOUTS if answers else VOTE_LAYOUTS), **columns}
        table = MappedTable(table, columns) if columns else table
        return table if answers else with_annotators(table)


def left_out_warnings(table: Table) -> Iterator[str]:
    if table.bad_rows:
        first = table.reasons[0]
        yield (
            f"{table.name}: skipped {len(table.bad_rows):,} bad rows of {table.rows:,}. The first "
            f"is row {first.row}: {first.reason}"
        )
    yield from filter_warnings(table).values()


def filter_warnings(table: Table) -> dict[str, str]:
    """By each filter's reason."""
    total = f"{table.rows:,} rows"
    if table.comparisons > table.rows:
        total = f"the {table.comparisons:,} comparisons in its {total}"
    counts = table.left_out.items()
    return {reason: f"{table.name}: {rows:,} of {total} {reason}." for reason, rows in counts}
