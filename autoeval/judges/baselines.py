"""Judges with no model behind them: length, chance, and verdicts recorded in the votes."""

import polars as pl
from scipy.special import expit, logit

from autoeval.battles import has_text, tickets
from autoeval.hashing import as_numbers, lottery
from autoeval.judges.base import Judge
from autoeval.spend import Account
from autoeval.store import Store


def response_length(conversation: str) -> pl.Expr:
    """Characters in the last message of a conversation column."""
    parts = pl.col(conversation).list.last().struct.field("content")
    part = pl.element().struct
    characters = part.field("value").str.len_chars() * (part.field("kind") == "text")
    return parts.list.eval(characters).list.sum().cast(pl.Float64)


class LengthJudge(Judge):
    """The longer answer wins."""

    def __init__(self) -> None:
        super().__init__("length", {"judge": "length"})

    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        return battles.with_columns(
            reward_a=response_length("conversation_a"), reward_b=response_length("conversation_b")
        ).with_columns(vote=((pl.col("reward_a") - pl.col("reward_b")).sign() + 1) / 2)


class RandomJudge(Judge):
    """Knows nothing: shows what the method reports when there is no signal."""

    reads_text = False

    def __init__(self, seed: int = 0) -> None:
        super().__init__("random", {"judge": "random", "seed": seed})

    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        if has_text(battles):
            a, b = (logit(lottery(as_numbers(battles[f"key_{s}"]), self.identity)) for s in "ab")
            return battles.with_columns(reward_a=a, reward_b=b, vote=expit(a - b))
        # The draw belongs to the side whose name sorts first, so that the seats do not matter.
        voted = []
        for first in (True, False):
            side = battles.with_row_index("row").filter(
                (pl.col("model_a") < pl.col("model_b")).fill_null(True) == first
            )
            chance = tickets(side, self.identity)
            voted.append(side.with_columns(vote=chance if first else 1 - chance))
        return pl.concat(voted).sort("row").drop("row")


class ColumnJudge(Judge):
    """Verdicts recorded beside the human votes, read into the `verdict` column."""

    reads_text = False

    def __init__(self, column: str) -> None:
        super().__init__(f"column:{column}", {"judge": f"column:{column}"})
        self.column = column

    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        return battles.with_columns(vote="verdict")
