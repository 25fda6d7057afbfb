"""Right and wrong answers: RewardBench, RewardBench 2, and any file of chosen and rejected."""

from collections.abc import Iterator, Sequence

import polars as pl

from autoeval.data.conversations import text_columns
from autoeval.data.readers.attachments import ROWS_WITH_IMAGES, Attachments
from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.layouts.mmrb2 import find_pairs
from autoeval.data.readers.layouts.preferences import preference_columns, read_sides
from autoeval.data.readers.reader import Reader
from autoeval.data.readers.sources import Sources
from autoeval.data.readers.table import Table
from autoeval.errors import InputError


def read_benchmark(
    sources: Sources, reader: Reader, keep: Sequence[str] = ()
) -> pl.DataFrame | None:
    """Battles of each row's first right answer, as A, against each of its other answers.

    Beside the TEXT columns: `item` (the row), `id`, `subset`, `best_of` (the row has lists of
    answers), `b_is_right`, `mmrb2`, and `raw.NAME` for each kept column. None for files of votes.
    """
    tables = reader.open(sources)
    if not any(table.find("chosen", "rejected") for table in tables):
        return None
    frames, items = [], 0
    for table in tables:
        for frame, rows in _frames(table, keep):
            frames.append(frame.with_columns(pl.col("item") + items))
            items += rows
    if not frames:
        raise InputError(f"No row is left. {' '.join(reader.warnings)}")
    return pl.concat(frames, how="vertical_relaxed")


def _frames(table: Table, keep: Sequence[str]) -> Iterator[tuple[pl.DataFrame, int]]:
    mmrb2 = find_pairs(table)
    texts = mmrb2.columns if mmrb2 else preference_columns(table)
    labels = {"id": table.find("id", "pair_id"), "subset": table.find("subset", "prompt_source")}
    attachments = Attachments(table)
    kept = {f"raw.{name}": table.require(name) for name in keep}
    counted = table.find("num_correct") is not None
    columns = [*texts, *filter(None, labels.values()), *kept.values(), *attachments.columns]

    def frame(chunk: Chunk) -> tuple[pl.DataFrame, int]:
        if mmrb2:
            unread = [([chosen], [other]) for chosen, other in mmrb2.read(chunk)]
        else:
            unread = chunk.convert(lambda *cells: read_sides(texts, cells, listed=counted), *texts)
        read = attachments.attach(chunk, [(*right, *wrong) for right, wrong in unread])
        rows = [
            (row[: len(right)], row[len(right) :])
            for row, (right, _) in zip(read, unread, strict=True)
        ]
        pairs = [
            (item, right[0], other, len(right) + len(wrong) > 2 or counted, at < len(right) - 1)
            for item, (right, wrong) in enumerate(rows)
            for at, other in enumerate(right[1:] + wrong)
        ]
        items, side_a, side_b, best_of, b_is_right = zip(*pairs, strict=True)
        of_row = {name: chunk.text(own) if own else chunk.nulls() for name, own in labels.items()}
        of_row |= {name: chunk.unchanged(column) for name, column in kept.items()}
        of_pair = pl.DataFrame({"item": items, "best_of": best_of, "b_is_right": b_is_right})
        of_pair = of_pair.with_columns(mmrb2=mmrb2 is not None)
        if kept and (mmrb2 or of_pair["best_of"].any()):
            raise InputError(
                f"{table.name} is not laid out for one column of recorded verdicts. "
                "Use another judge."
            )
        return (
            pl.concat(
                [of_pair, pl.DataFrame(of_row)[list(items)], text_columns(side_a, side_b)],
                how="horizontal",
            ),
            len(chunk),
        )

    return table.read(columns, frame, ROWS_WITH_IMAGES)
