"""Right and wrong answers: RewardBench 1 and 2, RM-Bench, and any file of chosen and rejected."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import polars as pl

from autoeval.data.conversations import text_columns
from autoeval.data.readers.attachments import ROWS_WITH_IMAGES, Attachments
from autoeval.data.readers.chunk import CellError, Chunk
from autoeval.data.readers.layouts.mmrb2 import find_pairs
from autoeval.data.readers.layouts.preferences import preference_columns, read_sides
from autoeval.data.readers.messages import listed_texts
from autoeval.data.readers.reader import Reader
from autoeval.data.readers.sources import Sources
from autoeval.data.readers.table import Table
from autoeval.data.spool import Spool
from autoeval.errors import InputError
from data_schemas.messages import Conversation

_STYLES = 3  # of RM-Bench's answers
_DOMAIN_FILE = re.compile(r"(chat|code|math|safety-refuse|safety-response)_filtered\b")

_Answers = tuple[Sequence[Conversation], Sequence[Conversation]]  # the right and the wrong ones


def read_benchmark(
    sources: Sources, reader: Reader, keep: Sequence[str] = (), spool: Spool | None = None
) -> pl.DataFrame | None:
    """Battles of each row's first right answer, as A, against each of its other answers.

    Beside the TEXT columns: `item` (the row), `id`, `subset`, `best_of` (the row has lists of
    answers), `b_is_right`, `mmrb2`, and `raw.NAME` for each kept column. None for files of votes.
    In RM-Bench every right answer meets every wrong one, and `chosen_style` and `rejected_style`
    are their places in the row.
    """
    tables = reader.open(sources)
    if not any(table.find("chosen", "rejected") for table in tables):
        return None
    frames, items = [], 0
    for table in tables:
        for frame, rows in _frames(table, keep):
            numbered = frame.with_columns(pl.col("item") + items)
            frames.append(spool.keep(numbered) if spool else numbered)
            items += rows
    if not frames:
        raise InputError(f"No row is left. {' '.join(reader.warnings)}")
    if len({"chosen_style" in frame.columns for frame in frames}) > 1:
        raise InputError("Only some of these files are RM-Bench. Give it a run of its own.")
    return pl.concat(frames, how="vertical_relaxed")


def _frames(table: Table, keep: Sequence[str]) -> Iterator[tuple[pl.DataFrame, int]]:
    mmrb2 = find_pairs(table)
    texts = mmrb2.columns if mmrb2 else preference_columns(table)
    labels = {"id": table.find("id", "pair_id"), "subset": table.find("subset", "prompt_source")}
    attachments = Attachments(table, used=texts)
    kept = {f"raw.{name}": table.require(name) for name in keep}
    counted = table.find("num_correct") is not None
    if styled := not (mmrb2 or counted) and _has_styles(table, texts[:2]):
        labels["subset"] = table.find("domain", "subset")
    columns = [*texts, *filter(None, labels.values()), *kept.values(), *attachments.columns]

    def answers(*cells: object) -> _Answers:
        right, wrong = read_sides(texts, cells, listed=counted or styled)
        for column, cell, found in zip(texts, cells, (right, wrong), strict=False):
            if styled and len(found) != _STYLES:
                advice = "RM-Bench has three answers here: concise, detailed, and in Markdown."
                raise CellError(column, cell, advice)
        return right, wrong

    def frame(chunk: Chunk) -> tuple[pl.DataFrame, int]:
        if mmrb2:
            unread: list[_Answers] = [([chosen], [other]) for chosen, other in mmrb2.read(chunk)]
        else:
            unread = chunk.convert(answers, *texts)
        read = attachments.attach(chunk, [(*right, *wrong) for right, wrong in unread])
        rows = [
            (row[: len(right)], row[len(right) :])
            for row, (right, _) in zip(read, unread, strict=True)
        ]
        pairs = _by_style(rows) if styled else _against_first(rows, counted)
        if kept and (mmrb2 or styled or pairs["best_of"].any()):
            raise InputError(
                f"{table.name} is not laid out for one column of recorded verdicts. "
                "Use another judge."
            )
        of_row = {name: chunk.text(own) if own else chunk.nulls() for name, own in labels.items()}
        of_row |= {name: chunk.unchanged(column) for name, column in kept.items()}
        if styled:
            of_row["subset"] = _domains(table, chunk, labels["subset"])
        pairs = pairs.hstack(pl.DataFrame(of_row)[pairs["item"]])
        return pairs.with_columns(mmrb2=mmrb2 is not None), len(chunk)

    return table.read(columns, frame, ROWS_WITH_IMAGES)


def _against_first(rows: Sequence[_Answers], counted: bool) -> pl.DataFrame:
    pairs = [
        (item, right[0], other, len(right) + len(wrong) > 2 or counted, at < len(right) - 1)
        for item, (right, wrong) in enumerate(rows)
        for at, other in enumerate([*right[1:], *wrong])
    ]
    items, side_a, side_b, best_of, b_is_right = zip(*pairs, strict=True)
    of_pair = pl.DataFrame({"item": items, "best_of": best_of, "b_is_right": b_is_right})
    return of_pair.hstack(text_columns(side_a, side_b))


def _by_style(rows: Sequence[_Answers]) -> pl.DataFrame:
    places = list(product(range(len(rows)), range(_STYLES), range(_STYLES)))
    sides = text_columns(
        [rows[item][0][chosen] for item, chosen, _ in places],
        [rows[item][1][rejected] for item, _, rejected in places],
    )
    of_pair = pl.DataFrame(places, ["item", "chosen_style", "rejected_style"], orient="row")
    return of_pair.with_columns(best_of=False, b_is_right=False).hstack(sides)


def _has_styles(table: Table, sides: Sequence[str]) -> bool:
    """Whether most of its first rows have three right answers and three wrong ones."""

    def are_styled(*cells: object) -> bool:
        return all(len(listed_texts(cell) or ()) == _STYLES for cell in cells)

    first = table.scan(sides, lambda chunk: chunk.convert(are_styled, *sides), ROWS_WITH_IMAGES)
    found = next(first, [])
    return 2 * sum(found) > len(found)


def _domains(table: Table, chunk: Chunk, column: str | None) -> pl.Series:
    """RM-Bench's file of one domain says which only by its name."""
    if named := _DOMAIN_FILE.match(Path(table.name).name):
        return chunk.nulls().fill_null(named[1])
    if column is None:
        return chunk.nulls()
    domains = chunk.text(column)
    chunk.refuse(domains.is_null(), column, "Give the row's domain, such as chat, or remove it.")
    return domains.str.to_lowercase().str.replace(r"^safety[ _]", "safety-")
