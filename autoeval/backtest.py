"""Placing models whose live scores are known, as if they had just been released."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from autoeval.arena import Arena
from autoeval.battles import draw, facing, single_turn
from autoeval.judges.base import Judge, Refit
from autoeval.placement import interval_of, place
from autoeval.rating.ratings import Ratings
from autoeval.reference import build_reference, rate_incumbents
from autoeval.store import Store
from data_schemas.backtest import BacktestSettings, HeldOutModel


@dataclass(frozen=True)
class Trial:
    """One model's placement, or why there is none."""

    model: str
    result: HeldOutModel | None
    warnings: list[str]


def place_unseen(
    targets: list[str],
    before: Arena,
    arena: Arena,
    judge: Judge,
    refit: Refit | None,
    live: Ratings,
    settings: BacktestSettings,
    store: Store,
) -> Iterator[Trial]:
    """Places the targets knowing only `before`, from their own battles in the whole `arena`."""
    incumbents = rate_incumbents(before.votes, settings)
    reference = build_reference(incumbents, before, judge, refit, settings, store)
    meets_incumbent = pl.col("model_b").is_in(list(incumbents.board.scores))
    for model in targets:
        duels = judge.exposure.unseen(
            single_turn(facing(arena.pool, model)).filter(meets_incumbent)
        )
        duels = draw(duels, settings.samples, "sample", settings.seed)
        judged = judge.vote(duels, store).drop_nulls("vote")
        if judged.is_empty():
            yield Trial(model, None, [])
            continue
        votes = facing(arena.votes, model)
        early = draw(votes.filter(meets_incumbent), settings.human_votes, "early", settings.seed)
        placement = place(reference, judged, early, live, settings)
        result = HeldOutModel(
            **placement.calibrated.model_dump(),
            model=model,
            live=interval_of(live, model),
            arena=placement.arena,
            no_judge=placement.no_judge,
            fused=placement.headline if placement.human_only else None,
            human_only=placement.human_only,
            soft_votes=int(judged["count"].sum()),
            votes=int(votes["count"].sum()),
        )
        yield Trial(model, result, reference.warnings)
