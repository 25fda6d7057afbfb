"""Files of votes, as one battle table."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from autoeval.data.conversations import text_columns
from autoeval.data.readers.cells import read_labels, read_names, read_whole_numbers
from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.layouts import find_text
from autoeval.data.readers.outcomes import find_outcomes, is_preferences, read_flag
from autoeval.data.readers.reader import Reader
from autoeval.data.readers.sources import Sources
from autoeval.data.readers.table import CHUNK_ROWS, Table
from autoeval.data.readers.tags import Tagger
from autoeval.data.readers.times import TimeColumn
from autoeval.data.spool import Spool
from autoeval.errors import InputError, NoRows
from data_schemas.tables import DETAILS, TEXT, VOTES

_DETAIL_COLUMNS = {
    "prompt_id": ("prompt_id",),
    "visit_id": ("visit_id", "evaluation_session_id", "comparison_id", "conversation_pair_id"),
    # Beside a date, `time` is the time of day.
    "time": ("tstamp", "timestamp", "created_at", "date", "time"),
    "language": ("language",),
}


def read_battles(
    sources: Sources,
    reading: Reader | None = None,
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
        sources: Files, folders, globs, `hf://datasets/...` addresses, or polars or pandas tables.
        reading: The user's settings. Its warnings then say what was left out.
        text: Whether to read conversations. They are null for a source that has none.
        names: Whether every source must name its models.
        keep: Columns to carry along unchanged, each as `raw.NAME`.
        tags: Further text columns to make, by name.
        spool: Where to keep the conversations, in place of memory.
        lean: For a board alone: names are categorical, and of the DETAILS, which are all still
            checked, only `prompt_id` is kept.
    """
    reading = reading or Reader()
    files = [BattleFile(one, text, names, keep, tags, lean) for one in reading.open(sources)]
    frames = [spool.keep(frame) if spool else frame for frame in _read(files, reading, rows=None)]
    try:
        return pl.concat(frames, how="vertical_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"The values of {', '.join(keep)} have no type in common. "
            "Give them the same shape in every row and file."
        ) from error


def iter_battles(
    sources: Sources, reading: Reader | None = None, *, names: bool = True, rows: int = CHUNK_ROWS
) -> Iterator[pl.DataFrame]:
    """The table of `read_battles`, at most `rows` rows at a time. Every source must have text."""
    if rows < 1:
        raise InputError(f"rows is {rows}. It must be 1 or more.")
    reading = reading or Reader()
    files = [BattleFile(table, names=names) for table in reading.open(sources)]
    for file in files:
        if file.text is None:
            raise file.table.lacks(
                "text",
                "It needs prompt, response_a and response_b, or conversation_a and conversation_b.",
            )
    return _read(files, reading, rows)


class BattleFile:
    """Which of a file's columns means what. Making one checks that none is missing."""

    def __init__(
        self,
        table: Table,
        text: bool = True,
        names: bool = True,
        keep: Sequence[str] = (),
        tags: Mapping[str, Tagger] | None = None,
        lean: bool = False,
    ) -> None:
        self.table, self.lean = table, lean
        self.models = _seats(table, required=names)
        self.outcomes = find_outcomes(table, list(self.models.values()))
        self.voted = table.find("has_label")
        self.count = table.find("count")
        details = {name: table.find(*spellings) for name, spellings in _DETAIL_COLUMNS.items()}
        self.details = {name: column for name, column in details.items() if column}
        self._times = TimeColumn(table, details["time"] or "")
        if lean:  # a flat column of labels cannot fail its check, so it need not be read
            for name in ("visit_id", "language"):
                if name in self.details and table.is_flat(self.details[name]):
                    del self.details[name]
        self.text = find_text(table) if text else None
        self.kept = {f"raw.{name}": table.require(name) for name in keep}
        self.tags = {name: tagger(table) for name, tagger in (tags or {}).items()}
        self.columns = [
            *self.models.values(),
            *self.outcomes.columns,
            *filter(None, (self.count, self.voted)),
            *self.details.values(),
            *(self.text.columns if self.text else []),
            *self.kept.values(),
            *(column for tagging in self.tags.values() for column in tagging.columns),
        ]

    def frames(self, reading: Reader, rows: int | None = None) -> Iterator[pl.DataFrame]:
        most, unvoted = self.text.chunk_rows if self.text else self.table.bulk_rows, 0
        for read, frame in self.table.read(self.columns, self._voted, min(rows or most, most)):
            if self.count and frame.height:
                frame = frame.filter(pl.col("count") > 0)
            unvoted += read - frame.height
            if frame.height:
                yield reading.names.applied(frame, self.table.name)
        self.table.rows_without_vote = unvoted

    def _voted(self, chunk: Chunk) -> tuple[int, pl.DataFrame]:
        """The number of rows, and those with a vote. Nothing else in the others is looked at."""
        rows = len(chunk)
        if self.voted and not len(chunk := chunk.only(read_flag(chunk, self.voted) == 1)):
            return rows, pl.DataFrame()
        outcomes = self.outcomes.read(chunk)
        if outcomes["outcome"].has_nulls():
            chunk, outcomes = chunk.only(outcomes["outcome"].is_not_null()), outcomes.drop_nulls()
        return rows, outcomes.with_columns(**self._cells(chunk)) if len(chunk) else outcomes

    def _cells(self, chunk: Chunk) -> dict[str, pl.Series]:
        columns = {
            name: read_names(chunk, column, categorical=self.lean)
            for name, column in self.models.items()
        }
        if self.count:
            columns["count"] = read_whole_numbers(chunk, self.count, least=0)
        else:
            columns["count"] = pl.repeat(1, len(chunk), dtype=pl.Int64, eager=True)
        for name, column in self.details.items():
            columns[name] = (
                self._times.read(chunk) if name == "time" else read_labels(chunk, column)
            )
        if self.text:
            columns |= text_columns(*zip(*self.text.sides(chunk), strict=True)).to_dict()
        columns |= {name: chunk.unchanged(column) for name, column in self.kept.items()}
        return columns | {name: tagging.read(chunk) for name, tagging in self.tags.items()}


def _seats(table: Table, *, required: bool) -> dict[str, str]:
    first, second = ["model_a", "model_a_name"], ["model_b", "model_b_name"]
    if is_preferences(table):
        first, second = ["chosen_model"], ["rejected_model"]
    elif table.find("model_0"):
        first, second = ["model_a", "model_0"], ["model_b", "model_1"]
    if not (required or table.find(*first) or table.find(*second)):
        return {}
    return {"model_a": table.require(*first), "model_b": table.require(*second)}


def _read(files: Sequence[BattleFile], reading: Reader, rows: int | None) -> Iterator[pl.DataFrame]:
    """Every file's chunks, each with all the columns that any of the files has."""
    schema = dict(VOTES)
    details = ["prompt_id"] if files[0].lean else DETAILS
    schema |= {name: DETAILS[name] for name in details if any(name in f.details for f in files)}
    if any(file.text for file in files):
        schema |= TEXT
    empty = True
    for file in files:
        for frame in file.frames(reading, rows):
            empty = False
            absent = {name: pl.lit(None, schema[name]) for name in schema if name not in frame}
            yield frame.with_columns(**absent).select(*schema, *file.kept, *file.tags)
    if empty:
        names = ", ".join(file.table.name for file in files)
        raise NoRows(f"There are no votes in {names}. {' '.join(reading.warnings)} Check it.")
