"""What `rank` and `backtest` start from: the votes, the judge's pool, and the judge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from autoeval.arena import Arena
from autoeval.battles import has_text, models_in
from autoeval.errors import InputError
from autoeval.judges.base import Judge, Refit
from autoeval.judges.baselines import ColumnJudge
from autoeval.judges.opening import open_judge
from autoeval.judges.trained import TrainedJudge
from autoeval.readers import read_battles, read_verdicts
from autoeval.store import Store
from data_schemas.placement import PlacementSettings
from data_schemas.training import LIGHT, TrainSettings
from pipelines.answers import load_answers
from rm_training.dataset import SPLIT
from rm_training.index import index_battles, with_splits
from rm_training.refit import LightRefit

# A saved light model can be refitted from the votes if they hold this much of what it learned.
_ENOUGH_TO_REFIT = 0.8


@dataclass(frozen=True)
class Inputs:
    battles: pl.DataFrame
    arena: Arena
    named_judge: Judge | None  # None: the light reward model, to be trained on the battles
    seed: int
    warnings: list[str]

    @classmethod
    def read(cls, votes: Sequence[str | Path], settings: PlacementSettings) -> Self:
        judge = None
        if settings.judge is not None:
            judge = open_judge(settings.judge, settings.seed, settings.judge_settings)
        elif unused := settings.judge_settings.model_dump(exclude_none=True):
            raise InputError(
                f"The default judge cannot honour {min(unused)}. Name a --judge, or leave it out."
            )
        if isinstance(judge, ColumnJudge):
            battles = _with_verdicts(votes, judge, settings)
        else:
            battles = read_battles(votes)
        if judge is None and not has_text(battles):
            raise InputError(
                "The votes have no text, so no judge can be trained on them. Name one with "
                "--judge, or give votes with prompt, response_a and response_b (or "
                "conversation_a and conversation_b)."
            )
        answers = load_answers(settings.answers) if settings.answers else None
        arena = Arena.of(battles, settings.rating, answers)
        if judge and judge.reads_text and not has_text(arena.pool):
            raise InputError(
                f"The votes have no text for the judge {judge.name} to read. Give the incumbents' "
                "responses with --answers, or votes with prompt, response_a and response_b."
            )
        warnings = [] if answers is None else list(_unused_answers(answers, arena))
        return cls(battles, arena, judge, settings.seed, warnings)

    def judge_knowing(self, known: pl.Expr, store: Store) -> tuple[Judge, Refit | None]:
        """The judge, trained on the `known` battles alone where it can be, and how to refit it."""
        judge = self.named_judge
        if judge is None:
            refit = _light_refit(self.battles.filter(known), TrainSettings(seed=self.seed), store)
            return _fitted(refit), refit
        if not (isinstance(judge, TrainedJudge) and judge.card.backbone == LIGHT):
            return judge, None
        if len(set(judge.card.settings.source_weights)) > 1:
            return judge, None  # these votes do not say which source each came from
        learned = self._learned_by(judge)
        if learned.height < _ENOUGH_TO_REFIT * judge.card.training_battles:
            return judge, None
        settings = judge.card.settings.model_copy(update={"source_weights": (), "update": None})
        refit = _light_refit(self.battles.filter(known), settings, store, judge)
        unknown = models_in(self.battles) - models_in(self.battles.filter(known))
        knows_too_much = learned.filter(known).height < learned.height or bool(
            unknown & judge.exposure.models
        )
        return _fitted(refit) if knows_too_much else judge, refit

    def _learned_by(self, judge: Judge) -> pl.DataFrame:
        if not has_text(self.battles):
            return self.battles.clear()
        battles = self.battles.drop_nulls("key_a")
        return battles.filter(judge.exposure.covers(battles))


def _light_refit(
    battles: pl.DataFrame, settings: TrainSettings, store: Store, like: Judge | None = None
) -> Refit:
    """Refits on the battles that `like` was trained on, or else on a fresh split."""
    battles = battles.drop_nulls("key_a")
    if battles.is_empty():
        return lambda _: None
    data = index_battles([lambda: battles.iter_slices(5000)])
    if like is None:
        index = with_splits(data.index, settings)
    else:
        split = (
            pl.when(like.exposure.covers(battles)).then(pl.lit("train")).otherwise(pl.lit("test"))
        )
        index = data.index.with_columns(split=split.cast(SPLIT))
    return LightRefit(replace(data, index=index), settings, store)


def _fitted(refit: Refit) -> Judge:
    if judge := refit(frozenset()):
        return judge
    raise InputError(
        "No battle with text is left to train the judge on, once the reserved prompts and the "
        "models to be placed are set aside. Give more votes, or name a judge with --judge."
    )


def _with_verdicts(
    votes: Sequence[str | Path], judge: ColumnJudge, settings: PlacementSettings
) -> pl.DataFrame:
    if settings.answers:
        raise InputError(
            f"{judge.name} holds verdicts on the voted battles, and cannot judge other answers. "
            "Leave --answers out, or choose another judge."
        )
    battles = read_battles(votes, keep=[judge.column])
    raw = f"raw.{judge.column}"
    return battles.with_columns(verdict=read_verdicts(battles[raw].alias(judge.column))).drop(raw)


def _unused_answers(answers: pl.DataFrame, arena: Arena) -> Iterator[str]:
    if failed := int(answers["failed"].sum()):
        yield f"{failed:,} of {answers.height:,} recorded answers had failed, and were left out."
    paired = models_in(arena.pool)
    if unused := sorted(set(answers["model"].drop_nulls().unique()) - paired):
        yield (
            "These models' answers were not used, as they are not in the votes or share no prompt "
            f"with one that is: {', '.join(unused)}."
        )
