"""Judges with no model behind them: length, chance, and verdicts recorded in the votes."""

import polars as pl
from scipy.special import expit, logit

from autoeval.data.battles import has_text, tickets
from autoeval.data.spool import response_lengths
from autoeval.judges.base import Judge
from autoeval.runtime.hashing import as_numbers, lottery
from autoeval.runtime.spend import Account
from autoeval.runtime.store import Store


class LengthJudge(Judge):
    """The longer answer wins."""

    def __init__(self) -> None:
        super().__init__("length", {"judge": "length"})

    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        a, b = (response_lengths(battles[f"conversation_{seat}"]) for seat in "ab")
        return battles.with_columns(reward_a=a, reward_b=b, vote=((a - b).sign() + 1) / 2)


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
    """Verdicts recorded beside the human votes, read into a column of the battles."""

    reads_text = False
    read_into = "verdict"  # for a further judge, that with a suffix

    def __init__(self, column: str) -> None:
        super().__init__(f"column:{column}", {"judge": f"column:{column}"})
        self.column = column

    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        return battles.with_columns(vote=self.read_into)
