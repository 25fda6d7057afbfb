"""Loading votes: every command's files become a battle table here, through a list of filters."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from autoeval.data.readers.battles import BattleFile
from autoeval.data.readers.filters import FILTERS, NO_VOTE, Filter, RowFilter, TableFilter
from autoeval.data.readers.reader import Reader
from autoeval.data.readers.sources import Sources
from autoeval.data.readers.table import CHUNK_ROWS
from autoeval.data.readers.tags import Tagger
from autoeval.data.spool import Spool
from autoeval.errors import InputError, NoRows
from data_schemas.tables import DETAILS, TEXT, VOTES


def load_votes(
    sources: Sources,
    reader: Reader | None = None,
    filters: Sequence[Filter] = FILTERS,
    *,
    text: bool = True,
    names: bool = True,
    keep: Sequence[str] = (),
    tags: Mapping[str, Tagger] | None = None,
    spool: Spool | None = None,
    lean: bool = False,
    prompts: bool = False,
    skip_empty: bool = False,
) -> "LoadedVotes":
    """Opens the sources and checks their columns. Rows are read when the result is asked for them.

    Args:
        sources: Files, folders, globs, `hf://datasets/...` addresses, or polars or pandas tables.
        reader: The user's settings. Its warnings then count each file's bad and dropped rows.
        filters: Which votes to leave out.
        text: Whether to read conversations. They are null for a source that has none.
        names: Whether every source must name its models.
        keep: Columns to carry along unchanged, each as `raw.NAME`.
        tags: Further text columns to make, by name.
        spool: Where to keep the conversations, in place of memory.
        lean: For a board alone: names are categorical, and of the DETAILS, which are all still
            checked, only `prompt_id` is kept.
        prompts: Whether votes without text get a `prompt_label`, from their prompt or question_id.
        skip_empty: Whether to pass over a file that has only its column names.
    """
    reader, tags, files = reader or Reader(), tags or {}, []
    needed = {name: tag for one in filters for name, tag in one.tags.items() if name not in tags}
    passed_over = (NoRows,) if skip_empty else ()
    for table in reader.open(sources):
        with suppress(*passed_over):
            files.append(BattleFile(table, text, names, keep, {**tags, **needed}, lean, prompts))
    return LoadedVotes(files, reader, filters, list(needed), keep, spool, passed_over)


@dataclass
class LoadedVotes:
    """Rows have VOTES, then the DETAILS and TEXT that any file has. Each pass counts afresh."""

    files: list[BattleFile]
    _reader: Reader
    _filters: Sequence[Filter]
    _tags_of_filters: list[str]
    _keep: Sequence[str]
    _spool: Spool | None
    _passed_over: tuple[type[NoRows], ...]
    dropped: Counter[str] = field(default_factory=Counter)  # votes, by each filter's reason
    warnings: list[str] = field(default_factory=list)  # of the filters that compare votes

    def table(self) -> pl.DataFrame:
        return self._joined(list(self._at_least_one(self.chunks())))

    def text_chunks(self, rows: int = CHUNK_ROWS) -> Iterator[pl.DataFrame]:
        """For work on the text, which every file must have."""
        if rows < 1:
            raise InputError(f"rows is {rows}. It must be 1 or more.")
        if bare := [file.table for file in self.files if file.text is None]:
            raise bare[0].lacks(
                "text",
                "It needs prompt, response_a and response_b, or conversation_a and conversation_b.",
            )
        return self._at_least_one(self.chunks(rows))

    def chunks(self, rows: int | None = None) -> Iterator[pl.DataFrame]:
        """At most `rows` rows at a time. All are held only for a filter that compares votes."""
        self.dropped, self.warnings = Counter(), []
        comparing, held = [one for one in self._filters if isinstance(one, TableFilter)], []
        for number, file in enumerate(self.files):
            with suppress(*self._passed_over):
                for chunk in self._chunks_of(file, rows):
                    if comparing:
                        held.append(chunk.with_columns(file=number))
                    else:
                        yield chunk.drop(self._tags_of_filters)
        if held:
            battles = self._joined(held)
            for one in comparing:
                drops, warnings = one.drops(battles)
                battles = self._without(battles, drops, one)
                self.warnings += warnings
            battles = battles.drop("file", *self._tags_of_filters)
            yield from battles.iter_slices(rows or max(battles.height, 1))

    def _chunks_of(self, file: BattleFile, rows: int | None) -> Iterator[pl.DataFrame]:
        schema, left_out = self._schema, Counter[str]()
        for read, chunk in file.frames(rows):
            left_out[NO_VOTE.reason] += read - chunk.height
            if chunk.is_empty():
                continue
            absent = {name: pl.lit(None, schema[name]) for name in schema if name not in chunk}
            chunk = chunk.with_columns(**absent).select(*schema, *file.kept, *file.tags)
            for one in self._filters:
                if isinstance(one, RowFilter) and (drops := one.drops(chunk)).any():
                    left_out[one.reason] += int(drops.sum())
                    chunk = self._without(chunk, drops, one)
            if chunk.height:
                chunk = self._reader.names.applied(chunk, file.table.name)
                yield self._spool.keep(chunk) if self._spool else chunk
        file.table.left_out = +left_out

    def _without(self, battles: pl.DataFrame, drops: pl.Series, one: Filter) -> pl.DataFrame:
        self.dropped[one.reason] += int(battles["count"].filter(drops).sum())
        return battles.filter(drops.ne_missing(True))

    @cached_property
    def _schema(self) -> dict[str, pl.DataType]:
        found = {name for file in self.files for name in file.details}
        details = ["prompt_id"] if self.files[0].lean else DETAILS
        schema = {**VOTES, **{name: DETAILS[name] for name in details if name in found}}
        if any(file.labelled for file in self.files):
            schema["prompt_label"] = pl.String()
        return {**schema, **TEXT} if any(file.text for file in self.files) else schema

    def _joined(self, chunks: list[pl.DataFrame]) -> pl.DataFrame:
        try:
            return pl.concat(chunks, how="vertical_relaxed")
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"The values of {', '.join(self._keep)} have no type in common. "
                "Give them the same shape in every row and file."
            ) from error

    def _at_least_one(self, chunks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        if (first := next(chunks, None)) is None:
            names, warnings = (file.table.name for file in self.files), self._reader.warnings
            raise NoRows(
                f"There are no votes in {', '.join(names)}. {' '.join(warnings)} Check it."
            )
        yield first
        yield from chunks
