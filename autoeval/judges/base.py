"""What every judge offers: a vote on each pair, and an account of itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import JsonValue

from autoeval.errors import InputError
from autoeval.runtime.hashing import as_numbers
from autoeval.runtime.spend import Account
from autoeval.runtime.store import Store
from data_schemas.judges import Ability, JudgmentCheck
from data_schemas.messages import Conversation, Part

_WHO_CAN = {
    "rewards": "Name one that scores an answer alone: a trained folder, rm:, dpo:, llm:, or api: "
    "with --readout rubric.",
    "inspection": "Name a decoder reward model, or llm: with the readout verdict, not on vLLM.",
}


@dataclass(frozen=True)
class TrainingData:
    """What a judge was trained on. For an outside judge, every model counts as held out."""

    models: frozenset[str] = frozenset()
    prompts: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))

    def __or__(self, other: "TrainingData") -> "TrainingData":
        return TrainingData(self.models | other.models, np.union1d(self.prompts, other.prompts))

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
        abilities: What can be asked of it.
        cautions: What a user should know of its votes; results repeat them.
        check: For a generative judge that has voted, whether it meant to give verdicts.
        reads_text: False for a judge that can vote on battles without text.
        costly: True when a vote takes a call to a model, so that calibration uses a sample.
        raw: True when its rewards have a scale of their own, to be put on that of human votes.
        unversioned: Set when it cannot be known again in another run: how to give it a version.
        runs_code: True when it runs the programs in the answers, which takes the user's consent.
    """

    training_data = TrainingData()
    abilities: frozenset[Ability] = frozenset({"votes"})
    check: JudgmentCheck | None = None
    reads_text = True
    costly = False
    raw = False
    unversioned: str | None = None
    runs_code = False

    def __init__(self, name: str, identity: Mapping[str, JsonValue]) -> None:
        self.name = name
        self.identity = dict(identity)
        self.cautions: list[str] = []

    def caution(self, text: str) -> None:
        """Adds it once, however often it is met."""
        if text not in self.cautions:
            self.cautions.append(text)

    def require(self, ability: Ability) -> None:
        if ability not in self.abilities:
            offered = " and ".join(sorted(self.abilities, reverse=True))
            raise InputError(
                f"The judge {self.name} offers {offered}, and not {ability}. {_WHO_CAN[ability]}"
            )

    @abstractmethod
    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        """The battles with `vote` added, null where the judge gives none.

        A pointwise judge also adds `reward_a`, `reward_b`, `cut_a` and `cut_b`.
        """

    def plan(self, battles: pl.DataFrame, store: Store, account: Account) -> None:  # noqa: B027
        """Charges the account with what `vote` would ask of a model; by default, nothing."""

    def pictures(self, conversation: Conversation) -> list[Part]:
        """What it made of the response in order to judge it, such as a screenshot."""
        return []

    def close(self) -> None:  # noqa: B027 (most judges hold nothing)
        """Frees the memory of a loaded model."""


def in_both_orders(battles: pl.DataFrame, first_wins: Sequence[float | None]) -> pl.DataFrame:
    """Votes from P(the answer shown first wins), for each battle as seated and then swapped.

    Also adds `first`, the mean of the two, and `flipped`: the same place won both times.
    """
    chances = pl.Series(first_wins, dtype=pl.Float64)
    shown, swapped = chances.head(battles.height), chances.tail(battles.height)
    return battles.with_columns(
        vote=0.5 + (shown - swapped) / 2,
        first=(shown + swapped) / 2,
        flipped=(shown - 0.5) * (swapped - 0.5) > 0,
    )


def warnings_about(judged: pl.DataFrame, whose: str) -> Iterator[str]:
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


class Refittable(NamedTuple):
    judge: Judge
    refit: Refit | None = None
