"""One file of votes, as chunks of a battle table."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from autoeval.data.conversations import text_columns
from autoeval.data.readers.annotators import Annotated, with_annotators
from autoeval.data.readers.cells import read_labels, read_names, read_whole_numbers
from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.layouts import find_text
from autoeval.data.readers.layouts.preferences import pairs_in_lists
from autoeval.data.readers.outcomes import find_outcomes, is_preferences, read_flag
from autoeval.data.readers.prompt_labels import PromptLabels
from autoeval.data.readers.table import Table
from autoeval.data.readers.tags import Tagger
from autoeval.data.readers.times import TimeColumn
from autoeval.data.readers.unfolding import UnfoldedTable

_DETAIL_COLUMNS = {
    "prompt_id": ("prompt_id",),
    "visit_id": ("visit_id", "evaluation_session_id", "comparison_id", "conversation_pair_id"),
    # Beside a date, `time` is the time of day.
    "time": ("tstamp", "timestamp", "created_at", "date", "time"),
    "language": ("language",),
}


class BattleFile:
    """Which of a file's columns means what. Making one checks that none is missing."""

    def __init__(
        self,
        table: Table,
        text: bool,
        names: bool,
        keep: Sequence[str],
        tags: Mapping[str, Tagger],
        lean: bool,
        prompts: bool,
        hashed: bool,
    ) -> None:
        self.table, self.lean, self.hashed = table, lean, hashed
        if isinstance(table, Annotated) and keep:  # a judge's verdicts are not among the votes
            table = with_annotators(table.wide, apart=keep)
        if lists := pairs_in_lists(table):  # not for `bench`, which takes such a row whole
            table = UnfoldedTable(table, "chosen and rejected", lists)
        self.votes = table  # has a row for each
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
        self._labels = PromptLabels(table, hashed=hashed) if prompts and not self.text else None
        self.labelled = self._labels.columns if self._labels else []
        self.kept = {f"raw.{name}": table.require(name) for name in keep}
        self.tags = {name: tagger(table) for name, tagger in tags.items()}
        self.columns = [
            *self.models.values(),
            *self.outcomes.columns,
            *filter(None, (self.count, self.voted)),
            *self.details.values(),
            *(self.text.columns if self.text else []),
            *self.labelled,
            *self.kept.values(),
            *(column for tagging in self.tags.values() for column in tagging.columns),
        ]

    def frames(self, rows: int | None = None) -> Iterator[tuple[int, pl.DataFrame]]:
        """Each chunk's number of good rows, and those of them that hold an outcome."""
        most = self.votes.bulk_rows
        if layout := self.text or self._labels:
            most = layout.chunk_rows
        good = 0
        for count, frame in self.votes.read(self.columns, self._voted, min(rows or most, most)):
            good += count
            self.table.rows = self.votes.rows
            yield count, frame
        self.table.rows, self.table.comparisons = self.votes.rows, good + len(self.table.bad_rows)

    def _voted(self, chunk: Chunk) -> tuple[int, pl.DataFrame]:
        """Nothing else is looked at in a row without an outcome."""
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
        if self._labels and self.labelled:
            columns["prompt_label"] = self._labels.read(chunk)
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
