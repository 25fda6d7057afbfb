"""Placing models whose live scores are known, as if they had just been released."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from autoeval.boards.board import interval_of
from autoeval.boards.incumbents import Incumbents, rate_incumbents
from autoeval.boards.judge_board import meeting
from autoeval.data.battles import draw, facing, single_turn, without_text
from autoeval.errors import InputError
from autoeval.judges.base import Judge, Refit
from autoeval.method.arena import Arena
from autoeval.method.calibrate import build_reference
from autoeval.method.judge_scores import incumbents_duels, on_human_scale, survey_incumbents
from autoeval.method.score import place, usable_votes
from autoeval.rating.ratings import Ratings
from autoeval.runtime.spend import Meter
from autoeval.runtime.store import Store
from data_schemas.backtest import BacktestSettings, HeldOutModel


@dataclass(frozen=True)
class Release:
    """Some models, and what was known before they came."""

    targets: list[str]
    before: Arena
    judge: Judge | None  # None when nothing is left to train it on
    refit: Refit | None


@dataclass(frozen=True)
class Trial:
    """One model's placement; None when it cannot be placed."""

    model: str
    result: HeldOutModel | None
    warnings: list[str]
    judged: pl.DataFrame | None = None  # its duels, without their text


def place_release(
    release: Release,
    arena: Arena,
    live: Ratings,
    settings: BacktestSettings,
    store: Store,
    meter: Meter,
) -> Iterator[Trial]:
    """Places the targets from their own battles in the whole `arena`."""
    judge, incumbents = release.judge, _incumbents(release, settings)
    if judge is None or incumbents is None:
        yield from (Trial(model, None, []) for model in release.targets)
        return
    pool, calibrating = release.before.pool, meter.accounts["calibration"]
    survey = survey_incumbents(incumbents, pool, judge, release.refit, settings, store, calibrating)
    reference = build_reference(incumbents, survey, settings)
    for model in release.targets:
        duels = _duels(model, arena, incumbents, judge, settings)
        judged = judge.vote(duels, store, meter.accounts["judge"]) if duels.height else None
        if judged is not None:
            if survey:
                judged = on_human_scale(meeting(survey.opponents, judged), survey.reward_scale)
            judged = judged.drop_nulls("vote")
        if judged is None or judged.is_empty():
            yield Trial(model, None, [])
            continue
        votes = usable_votes(arena.votes, model, incumbents, settings)
        early = draw(votes, settings.human_votes, "early", settings.seed)
        placement = place(reference, judged, early, live, settings)
        result = HeldOutModel(
            **placement.calibrated.model_dump(),
            model=model,
            informed=reference.calibration.slope > 0,
            verified=reference.report.verified,
            live=interval_of(live, model),
            arena=placement.arena,
            no_judge=placement.no_judge,
            fused=placement.headline if placement.human_only else None,
            human_only=placement.human_only,
            soft_votes=int(judged["count"].sum()),
            votes=int(facing(arena.votes, model)["count"].sum()),
        )
        yield Trial(model, result, reference.warnings, without_text(judged))


def duels_to_judge(
    release: Release, arena: Arena, settings: BacktestSettings
) -> Iterator[tuple[Judge, pl.DataFrame]]:
    """All that `place_release` would show to a judge."""
    judge, incumbents = release.judge, _incumbents(release, settings)
    if judge and incumbents:
        yield from incumbents_duels(incumbents, release.before.pool, judge, release.refit, settings)
        for model in release.targets:
            yield judge, _duels(model, arena, incumbents, judge, settings)


def _incumbents(release: Release, settings: BacktestSettings) -> Incumbents | None:
    try:
        return rate_incumbents(release.before.votes, settings)
    except InputError:
        return None  # such as the one baseline that every other model met


def _duels(
    model: str, arena: Arena, incumbents: Incumbents, judge: Judge, settings: BacktestSettings
) -> pl.DataFrame:
    duels = meeting(incumbents.board, single_turn(facing(arena.pool, model)))
    return draw(judge.training_data.unseen(duels), settings.samples, "sample", settings.seed)
