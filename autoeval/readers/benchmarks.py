"""Right and wrong answers: RewardBench, RewardBench 2, and any file of chosen and rejected."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from autoeval.conversations import message, text_columns
from autoeval.errors import InputError
from autoeval.readers.attachments import ROWS_WITH_IMAGES, Attachments
from autoeval.readers.chunk import CellError, Chunk, as_text
from autoeval.readers.formats import open_table
from autoeval.readers.messages import (
    parse_content,
    parse_context,
    parse_conversation,
    parse_list,
    parse_prompt,
)
from autoeval.readers.mmrb2 import find_pairs
from autoeval.readers.sources import expand_sources
from autoeval.readers.table import Table
from data_schemas.messages import Conversation, Message

_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content)["']\s*:.*\}\s*\]""", re.DOTALL)


def read_benchmark(sources: Sequence[str | Path], keep: Sequence[str] = ()) -> pl.DataFrame | None:
    """Battles of each row's first right answer, as A, against each of its other answers.

    Beside the TEXT columns: `item` (the row), `id`, `subset`, `best_of` (the row has lists of
    answers), `b_is_right`, `mmrb2`, and `raw.NAME` for each kept column. None for files of votes.
    """
    tables = [open_table(path) for path in expand_sources(sources)]
    if not any(table.find("chosen", "rejected") for table in tables):
        return None
    frames, items = [], 0
    for table in tables:
        for frame, rows in _frames(table, keep):
            frames.append(frame.with_columns(pl.col("item") + items))
            items += rows
    return pl.concat(frames, how="vertical_relaxed")


def _frames(table: Table, keep: Sequence[str]) -> Iterator[tuple[pl.DataFrame, int]]:
    mmrb2 = find_pairs(table)
    texts = mmrb2.columns if mmrb2 else list(map(table.require, ("prompt", "chosen", "rejected")))
    labels = {"id": table.find("id", "pair_id"), "subset": table.find("subset", "prompt_source")}
    attachments = Attachments(table)
    kept = {f"raw.{name}": table.require(name) for name in keep}
    counted = table.find("num_correct") is not None
    columns = [*texts, *filter(None, labels.values()), *kept.values(), *attachments.columns]

    def answers(*cells: object) -> tuple[Sequence[Conversation], Sequence[Conversation]]:
        if mmrb2 is None:
            return _answers(texts, cells, counted)
        chosen, other = mmrb2.read(*cells)
        return [chosen], [other]

    for chunk in table.chunks(columns, ROWS_WITH_IMAGES):
        unread = chunk.convert(answers, *texts)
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
        of_row = {name: _label(chunk, column) for name, column in labels.items()}
        of_row |= {name: chunk.unchanged(column) for name, column in kept.items()}
        of_pair = pl.DataFrame({"item": items, "best_of": best_of, "b_is_right": b_is_right})
        of_pair = of_pair.with_columns(mmrb2=mmrb2 is not None)
        if kept and (mmrb2 or of_pair["best_of"].any()):
            raise InputError(
                f"{table.path} is not laid out for one column of recorded verdicts. "
                "Use another judge."
            )
        yield (
            pl.concat(
                [of_pair, pl.DataFrame(of_row)[list(items)], text_columns(side_a, side_b)],
                how="horizontal",
            ),
            len(chunk),
        )


def _label(chunk: Chunk, column: str | None) -> pl.Series:
    return (
        chunk.text(column) if column else pl.repeat(None, len(chunk), dtype=pl.String, eager=True)
    )


def _answers(
    columns: Sequence[str], cells: Sequence[object], counted: bool
) -> tuple[list[Conversation], list[Conversation]]:
    """The right answers and the wrong ones, each with its context."""
    prompt, chosen, rejected = map(_unpacked, columns, cells)
    context: Conversation
    if isinstance(prompt, list):
        context = parse_context(columns[0], prompt)
    else:
        context = (message("user", parse_prompt(columns[0], prompt)),)

    def answers(column: str, cell: object) -> list[Conversation]:
        listed = parse_list(column, cell) if counted or isinstance(cell, list) else [cell]
        if not listed:
            raise CellError(column, cell, "It has no answer. Add one, or remove the row.")
        if not isinstance(first := listed[0], dict):
            return [
                (*context, message("assistant", as_text(column, text) or "")) for text in listed
            ]
        if len(listed) == 1 and first.get("role") == "assistant":  # the reply alone, as in TRL
            return [(*context, Message("assistant", parse_content(column, first.get("content"))))]
        return [parse_conversation(column, listed)]

    return answers(columns[1], chosen), answers(columns[2], rejected)


def _unpacked(column: str, cell: object) -> object:
    """A CSV cell holds a list of messages as text, which is not what a judge should read."""
    return parse_list(column, cell) if isinstance(cell, str) and _MESSAGES.fullmatch(cell) else cell
