"""What the steps of one run share, and the one place where they ask a model."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from autoeval.errors import NoScore
from autoeval.judges.base import Judge
from autoeval.models.collect import Look, collect_responses, plan_responses
from autoeval.runtime.spend import Meter, uncapped
from autoeval.runtime.store import Store
from autoeval.targets.target import Target
from data_schemas.messages import Conversation
from data_schemas.spend import Purpose
from data_schemas.targets import Response


@dataclass(frozen=True)
class Run:
    """With `dry_run`, the meter is charged with what would be asked, and nothing is."""

    store: Store
    meter: Meter
    dry_run: bool = False
    tried: set[Judge] = field(default_factory=set)  # those that have given a verdict
    _planned: dict[Judge, set[str]] = field(default_factory=lambda: defaultdict(set))

    def responses(
        self,
        target: Target,
        contexts: Mapping[str, Conversation],
        expected_tokens: int,
        first_look: Look | None = None,
        *,
        gives_up: bool = True,
    ) -> dict[str, Response]:
        """A dry run gets a stand-in of the expected length for each that is not at hand."""
        account = self.meter.accounts["target"]
        if self.dry_run and not target.recorded:
            return plan_responses(target, contexts, expected_tokens, self.store, account)
        return collect_responses(
            target, contexts, self.store, account, first_look, gives_up=gives_up
        )

    def votes(self, judge: Judge, battles: pl.DataFrame, purpose: Purpose) -> pl.DataFrame:
        """The battles with the judge's `vote`. A dry run gets none of them."""
        account = self.meter.accounts[purpose]
        if battles.height and not self.dry_run:
            return judge.vote(battles, self.store, account)
        if battles.height and judge.costly:
            # Only for speed: a backtest comes back to the same battles for each model.
            pairs, planned = battles["key_a"] + battles["key_b"], self._planned[judge]
            judge.plan(battles.filter(~pairs.is_in(list(planned))), self.store, account)
            planned.update(pairs)
        return battles.clear().with_columns(vote=pl.lit(None, pl.Float64))

    def has_voted(self, judge: Judge, battles: pl.DataFrame) -> bool:
        """For a dry run: whether the store holds all that these votes take."""
        if self._planned[judge] and self.meter.accounts["calibration"].usage().requests:
            return False  # only for speed, as in `votes`
        trial = uncapped()
        judge.plan(battles, self.store, trial)
        return not trial.usage().requests


class Limits(NamedTuple):
    """How many battles a target gets, and how many of them it may lose to failures."""

    samples: int
    stop_early: bool
    max_lost: float
    gives_up: bool = True  # as soon as most requests fail

    def exceeded(self, lost: int, battles: int) -> bool:
        return lost > self.max_lost * battles

    def no_score(
        self, answers: pl.DataFrame, lost: int, cause: str, quote: str | None = None
    ) -> NoScore:
        return NoScore(
            f"{answers['model_a'][0]} gets no score: in {lost} of {answers.height} battles "
            f"{cause}. That is more than the {self.max_lost:.0%} allowed. Mend it and run again"
            f"{', or raise --max-lost' * (self.max_lost < 0.5)}. Finished answers are kept.",
            quote=quote,
        )
