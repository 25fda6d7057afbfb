"""What every judge offers: a vote on each pair, and an account of itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import JsonValue

from autoeval.hashing import as_numbers
from autoeval.spend import Account
from autoeval.store import Store


@dataclass(frozen=True)
class Exposure:
    """What a judge was trained on. An outside judge counts everyone a stranger."""

    models: frozenset[str] = frozenset()
    prompts: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))

    def saw_prompt(self, battles: pl.DataFrame) -> pl.Series:
        if not self.prompts.size:
            return pl.repeat(False, battles.height, eager=True)
        return pl.Series(np.isin(as_numbers(battles["prompt_key"]), self.prompts))

    def covers(self, battles: pl.DataFrame) -> pl.Series:
        """Whether it was trained on each battle's prompt and on both its models."""
        known = pl.all_horizontal(pl.col("model_a", "model_b").is_in(list(self.models)))
        return self.saw_prompt(battles) & battles.select(known).to_series()

    def unseen(self, battles: pl.DataFrame) -> pl.DataFrame:
        """The battles that this judge may vote on."""
        return battles.filter(~self.saw_prompt(battles))


class Judge(ABC):
    """Turns pairs into P(A wins).

    Attributes:
        identity: Everything that determines its votes; recorded in results.
        reads_text: False for a judge that can vote on battles without text.
        costly: True when a vote takes a model's forward pass, so that calibration uses a sample.
    """

    name: str
    identity: dict[str, JsonValue]
    exposure = Exposure()
    reads_text = True
    costly = False

    @abstractmethod
    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        """The battles with `vote` added, null where the judge gives none.

        A pointwise judge also adds `reward_a`, `reward_b`, `cut_a` and `cut_b`.
        """

    def plan(self, battles: pl.DataFrame, store: Store, account: Account) -> None:  # noqa: B027
        """Charges the account with what `vote` would ask of a model; by default, nothing."""

    def close(self) -> None:  # noqa: B027 (most judges hold nothing)
        """Frees the memory of a loaded model."""


def doubts_about(judged: pl.DataFrame, whose: str) -> Iterator[str]:
    """What a judge left undone, or did badly, in these battles."""
    cut = pl.any_horizontal(pl.lit(False), pl.col("^cut_[ab]$"))
    flipped = pl.any_horizontal(pl.lit(False), pl.col("^flipped$"))
    faults = {
        "The judge gave no verdict on {}, which were left out.": pl.col("vote").is_null(),
        "The judge could not read the whole of {}.": cut,
        "The judge's verdict followed the order of the answers in {}.": flipped,
    }
    for sentence, rows in faults.items():
        if count := judged.filter(rows)["count"].sum():
            yield sentence.format(f"{count:,} of {whose} {judged['count'].sum():,} battles")


# Gives the same kind of judge, trained without any battle of the named models; None if that
# leaves nothing to train on.
Refit = Callable[[frozenset[str]], Judge | None]
