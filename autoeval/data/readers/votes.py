"""Loading votes: every command's files become a battle table here, through a list of filters."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import polars as pl

from autoeval.data.battles import without_text
from autoeval.data.readers.battles import BattleFile
from autoeval.data.readers.cleaning import CLEANING, cleaning_for
from autoeval.data.readers.filters import FILTERS, NO_VOTE, Filter, RowFilter, TableFilter
from autoeval.data.readers.reader import Reader
from autoeval.data.readers.sources import Sources
from autoeval.data.readers.table import CHUNK_ROWS, Table
from autoeval.data.readers.tags import Tagger, Tagging
from autoeval.data.readers.transcripts import SIDES, Transcripts, transcripts_of, unread
from autoeval.data.readers.voters import person
from autoeval.data.spool import Spool
from autoeval.errors import InputError, NoRows
from data_schemas.tables import DETAILS, TEXT, VOTES

Measure = Callable[[pl.DataFrame], pl.DataFrame]

UNDOING = ", so they were left out. --keep-all-votes counts them"

_CLEANED = [one.reason for one in CLEANING.values()]
_TRANSCRIPTS = "transcripts"
_DROPPED = pl.Schema({name: pl.Int64() for name in ("at", "file", "in_file", "filter", "count")})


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
    hashed: bool = False,
    skip_empty: bool = False,
    measure: Measure | None = None,
) -> "LoadedVotes":
    """Opens the sources and checks their columns. Rows are read when the result is asked for them.

    Args:
        sources: Files, folders, globs, `hf://datasets/...` addresses, or polars or pandas tables.
        reader: The user's settings. Its warnings then count each file's bad and dropped rows.
        filters: Which votes to leave out, beside those of CLEANING.
        text: Whether to read conversations. They are null for a source that has none.
        names: Whether every source must name its models.
        keep: Columns to carry along unchanged, each as `raw.NAME`.
        tags: Further text columns to make, by name.
        spool: Where to keep the conversations, in place of memory.
        lean: For a board alone: names are categorical, and of the DETAILS, which are all still
            checked, only `prompt_id` is kept.
        prompts: Whether votes without text get a `prompt_label`, from their prompt or question_id.
        hashed: Whether those may be numbers, which are quicker but hold only within this run.
        skip_empty: Whether to pass over a file that has only its column names.
        measure: For an audit: changes each chunk while it still has its transcripts, if a source
            has text. Votes then keep their `person`, if a source names voters.
    """
    reader, tags, files = reader or Reader(), dict(tags or {}), []
    tables = reader.open(sources)
    has_text = any(Transcripts(table).columns for table in tables)
    if not reader.settings.keep_all_votes:
        filters = [*filters, *cleaning_for(tables, has_text=has_text)]
    if measure and any(person(table).columns for table in tables):
        tags["person"], prompts = person, True
    needed = {name: tag for one in filters for name, tag in one.tags.items() if name not in tags}
    searches = has_text and bool(measure or not reader.settings.keep_all_votes)
    hashed &= not (text and has_text)  # labels must then equal the keys of that text
    passed_over = (NoRows,) if skip_empty else ()

    def opened(table: Table, transcripts: Tagging | None) -> BattleFile:
        own = {_TRANSCRIPTS: lambda _: transcripts} if transcripts else {}
        return BattleFile(
            table, text, names, keep, {**tags, **needed, **own}, lean, prompts, hashed
        )

    for table in tables:
        sides = Transcripts(table) if searches and not text else None
        with suppress(*passed_over):
            files.append(opened(table, Tagging(sides.columns, sides.read) if sides else None))
    return LoadedVotes(
        files, reader, filters, list(needed), keep, spool, passed_over, searches, measure, opened
    )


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
    _searches: bool  # whether anything looks at the transcripts
    _measure: Measure | None
    _opened: Callable[[Table, Tagging], BattleFile]
    dropped: Counter[str] = field(default_factory=Counter)  # votes, by each filter's reason
    warnings: list[str] = field(default_factory=list)  # of the filters that compare votes
    unread: int = 0  # rows whose text could not be searched

    def table(self) -> pl.DataFrame:
        chunks = self._at_least_one(self._row_filtered(), self.files)
        battles = self._joined(list(map(self._spooled, chunks)))
        self._count(gone := self._compared(battles))
        return self._finished(battles, gone["at"])

    def text_chunks(
        self, rows: int = CHUNK_ROWS, of: Sources | None = None
    ) -> Iterator[pl.DataFrame]:
        """For work on the text, which every file must have. `of` picks some of the sources."""
        if rows < 1:
            raise InputError(f"rows is {rows}. It must be 1 or more.")
        tables = None if of is None else self._reader.open(of)
        files = [file for file in self.files if tables is None or file.table in tables]
        if bare := [file.table for file in files if file.text is None]:
            raise bare[0].lacks(
                "text",
                "It needs prompt, response_a and response_b, or conversation_a and conversation_b.",
            )
        return self._at_least_one(self.chunks(rows, files), files)

    def chunks(
        self, rows: int | None = None, files: Sequence[BattleFile] = ()
    ) -> Iterator[pl.DataFrame]:
        """At most `rows` rows at a time. A filter that compares votes reads the files once more."""
        compared = self._looked_ahead
        self.dropped, self.unread = Counter(), 0
        for file in files or self.files:
            gone, start = compared.filter(file=self.files.index(file)), 0
            for chunk in self._chunks_of(file, rows):
                places, start = gone["in_file"] - start, start + chunk.height
                kept = self._finished(chunk, places.filter(places.is_between(0, len(chunk) - 1)))
                if kept.height:
                    yield self._spooled(kept)
            self._count(gone)

    @property
    def _comparing(self) -> list[TableFilter]:
        return [one for one in self._filters if isinstance(one, TableFilter)]

    @cached_property
    def _looked_ahead(self) -> pl.DataFrame:
        held = list(map(without_text, self._row_filtered())) if self._comparing else []
        return self._compared(self._joined(held) if held else pl.DataFrame())

    def _compared(self, battles: pl.DataFrame) -> pl.DataFrame:
        """The rows that the filters of tables drop: where each is `at`, and the filter's number."""
        self.warnings = []
        found = [pl.DataFrame(schema=_DROPPED)]
        if self._comparing and battles.height:
            battles, files = battles.with_row_index("at"), battles["file"]
            for number, one in enumerate(self._comparing):
                drops, warnings = one.drops(battles, [file.votes for file in self.files])
                self.warnings += warnings
                if drops.any():
                    gone = battles.filter(drops).with_columns(filter=number)
                    gone = gone.with_columns(
                        in_file=gone["at"] - files.search_sorted(gone["file"], "left")
                    )
                    found.append(gone.select(*_DROPPED).cast(_DROPPED))
                    battles = battles.filter(drops.ne_missing(True))
        return pl.concat(found)

    def _count(self, gone: pl.DataFrame) -> None:
        totals = gone.group_by("filter", "file").agg(pl.len(), pl.sum("count")).sort(pl.all())
        for number, file, rows, votes in totals.iter_rows():
            self.dropped[(one := self._comparing[number]).reason] += votes
            if one.reason in _CLEANED:  # a copy of a row is no lost vote
                self.files[file].table.left_out[_told(one)] += rows

    def _finished(self, battles: pl.DataFrame, dropped: pl.Series) -> pl.DataFrame:
        helpers = ["file", "seen_a", "seen_b"] if self._comparing else []
        if self._comparing and self.files[0].lean:
            helpers.append("time")
        battles = battles.drop(*helpers, *self._tags_of_filters, strict=False)
        if dropped.is_empty():
            return battles
        return battles.filter(pl.repeat(True, battles.height, eager=True).scatter(dropped, False))

    def _spooled(self, chunk: pl.DataFrame) -> pl.DataFrame:
        return self._spool.keep(chunk) if self._spool else chunk

    def _row_filtered(self) -> Iterator[pl.DataFrame]:
        self.dropped, self.unread = Counter(), 0
        for number, file in enumerate(self.files):
            for chunk in self._chunks_of(file, None):
                yield chunk.with_columns(file=number) if self._comparing else chunk

    def _frames(self, file: BattleFile, rows: int | None) -> Iterator[tuple[int, pl.DataFrame]]:
        """Text that is only searched stops no run: the rest of such a file is read without it."""
        with suppress(*self._passed_over):
            if not (_TRANSCRIPTS in file.tags and file.tags[_TRANSCRIPTS].columns):
                yield from file.frames(rows)
                return
            rows, done = min(rows or CHUNK_ROWS, Transcripts(file.table).chunk_rows), 0
            while True:
                try:
                    for read, chunk in islice(file.frames(rows), done, None):
                        done += 1
                        if chunk.height:
                            self.unread += chunk[_TRANSCRIPTS].struct.field(SIDES[0]).null_count()
                        yield read, chunk
                    return
                except InputError:
                    if not file.tags[_TRANSCRIPTS].columns:
                        raise
                    file = self._opened(file.table, Tagging([], unread))

    def _chunks_of(self, file: BattleFile, rows: int | None) -> Iterator[pl.DataFrame]:
        schema, left_out = self._schema, Counter[str]()
        for read, chunk in self._frames(file, rows):
            left_out[NO_VOTE.reason] += read - chunk.height
            if chunk.is_empty():
                continue
            absent = {name: pl.lit(None, schema[name]) for name in schema if name not in chunk}
            chunk = chunk.with_columns(**absent).select(*schema, *file.kept, *file.tags)
            if _TRANSCRIPTS in chunk:
                chunk = chunk.unnest(_TRANSCRIPTS)
            elif self._searches:
                chunk = chunk.with_columns(transcripts_of(chunk))
            for one in self._filters:
                if isinstance(one, RowFilter) and (drops := one.drops(chunk)).any():
                    left_out[_told(one)] += int(drops.sum())
                    self.dropped[one.reason] += int(chunk["count"].filter(drops).sum())
                    chunk = chunk.filter(drops.ne_missing(True))
            if chunk.height:
                yield self._measured(self._reader.names.applied(chunk, file.table.name))
        file.table.left_out = +left_out

    def _measured(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """Without its transcripts. Where the text has no keys, their hashes tell battles apart."""
        chunk = self._measure(chunk) if self._measure else chunk
        if self._searches and self._comparing and "key_a" not in chunk:
            chunk = chunk.with_columns(
                pl.when(text.is_not_null()).then(text.hash()).alias(f"seen_{seat}")
                for seat, text in zip("ab", map(pl.col, SIDES), strict=True)
            )
        return chunk.drop(SIDES, strict=False)

    @cached_property
    def _schema(self) -> dict[str, pl.DataType]:
        found = {name for file in self.files for name in file.details}
        details = list(DETAILS)
        if self.files[0].lean:
            details = ["prompt_id", "time"] if self._comparing else ["prompt_id"]
        schema = {**VOTES, **{name: DETAILS[name] for name in details if name in found}}
        if any(file.labelled for file in self.files):
            schema["prompt_label"] = pl.UInt64() if self.files[0].hashed else pl.String()
        return {**schema, **TEXT} if any(file.text for file in self.files) else schema

    def _joined(self, chunks: list[pl.DataFrame]) -> pl.DataFrame:
        try:
            return pl.concat(chunks, how="vertical_relaxed")
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"The values of {', '.join(self._keep)} have no type in common. "
                "Give them the same shape in every row and file."
            ) from error

    def _at_least_one(
        self, chunks: Iterator[pl.DataFrame], files: Sequence[BattleFile]
    ) -> Iterator[pl.DataFrame]:
        if (first := next(chunks, None)) is None:
            names, warnings = (file.table.name for file in files), self._reader.warnings
            if any(self.dropped[reason] for reason in _CLEANED):
                raise InputError(
                    f"No vote is left. {' '.join(warnings)}", setting="reading.keep_all_votes"
                )
            raise NoRows(
                f"There are no votes in {', '.join(names)}. {' '.join(warnings)} Check it."
            )
        yield first
        yield from chunks


def _told(one: Filter) -> str:
    """The end of its warning."""
    return one.reason + UNDOING if one.reason in _CLEANED else one.reason
