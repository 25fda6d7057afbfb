"""What a trainer is given: a small index in memory, and the text as a stream."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl

from autoeval.data.spool import with_text

Split = Literal["train", "validation", "test"]
SPLIT = pl.Enum(["train", "validation", "test"])
LEARNED = pl.col("split").is_in(["train", "validation"]).fill_null(False)


@dataclass(frozen=True)
class TrainingSet:
    """Battles for training, without their text in memory.

    Attributes:
        index: One row a battle, in the order of the stream. Trainers use `battle` (a 64-bit hash of
            the content, whatever the seats), `outcome`, `p_a`, `offers_tie`, `offers_both_bad`,
            `weight` and `split` (null for a battle that is left out).
        stream: Yields battle tables with text, which may be spooled, in chunks, anew at each call.
    """

    index: pl.DataFrame
    stream: Callable[[], Iterator[pl.DataFrame]]

    def chunks(self, *splits: Split) -> Iterator[pl.DataFrame]:
        """The battles of those splits: the index's columns, and the text with its keys."""
        start = 0
        for chunk in self.stream():
            text = chunk.select("conversation_a", "conversation_b", "key_a", "key_b")
            rows = self.index.slice(start, chunk.height).hstack(text)
            start += chunk.height
            if (wanted := rows.filter(pl.col("split").is_in(splits))).height:
                yield with_text(wanted)
