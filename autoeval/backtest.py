"""Placing models whose live scores are known, as if they had just been released.

It is the method of `rank` without its second step: a model's own battles hold its answers.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from autoeval.boards.board import interval_of
from autoeval.boards.families import Families
from autoeval.boards.incumbents import rate_incumbents
from autoeval.data.battles import draw, facing, without_text
from autoeval.errors import InputError
from autoeval.judges.base import Judge, Refit
from autoeval.method.arena import Arena
from autoeval.method.calibrate import Reference, build_reference
from autoeval.method.checks import check
from autoeval.method.judge_scores import judge_incumbents
from autoeval.method.losses import Losses
from autoeval.method.run import Run
from autoeval.method.sample import sample_recorded
from autoeval.method.score import score
from autoeval.method.vote import vote
from autoeval.rating.ratings import Ratings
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
    """One model's placement. It has no result if it cannot be placed, or in a dry run."""

    model: str
    result: HeldOutModel | None = None
    warnings: tuple[str, ...] = ()
    votes: pl.DataFrame | None = None  # the judge's, without their text


def place_release(
    release: Release,
    arena: Arena,
    live: Ratings,
    families: Families,
    settings: BacktestSettings,
    run: Run,
    *,
    checked: bool,
) -> Iterator[Trial]:
    """Places the targets from their own battles in the whole `arena`.

    Unless `checked`, no row gets a doubt, which spares a baseline the time.
    """
    judge = release.judge
    if judge is None or (reference := _reference(release, judge, families, settings, run)) is None:
        yield from map(Trial, release.targets)
        return
    incumbents, seed = reference.incumbents, settings.seed
    for model in release.targets:
        battles = sample_recorded(
            arena.pool, model, incumbents, judge.training_data, samples=settings.samples, seed=seed
        )
        votes = vote(
            battles,
            judge,
            reference,
            run,
            limits=None,
            judged_opponents_only=True,
            keep_loaded=True,
            # A held-out model's battles are the others' calibration, so a plan has one account.
            purpose="calibration" if run.dry_run else "judge",
        )
        if not votes["vote"].count():
            yield Trial(model)
            continue
        losses, votes = Losses.among(votes, votes), votes.drop_nulls("vote")
        human_votes = incumbents.votes_against(arena.votes, model)
        placement = score(
            votes, losses, draw(human_votes, settings.human_votes, "early", seed), reference, live
        )
        doubts = check(model, votes, reference).doubts if checked else []
        result = HeldOutModel(
            **placement.calibrated.model_dump(),
            model=model,
            informed=reference.calibrator.informed,
            verified=reference.report.verified,
            live=interval_of(live, model),
            arena=placement.arena,
            no_judge=placement.no_judge,
            fused=placement.headline if placement.human_only else None,
            human_only=placement.human_only,
            soft_votes=int(votes["count"].sum()),
            votes=int(facing(arena.votes, model)["count"].sum()),
            family=placement.family,
            trusted=not doubts,
            doubts=doubts,
        )
        yield Trial(model, result, tuple(reference.warnings), without_text(votes))


def _reference(
    release: Release, judge: Judge, families: Families, settings: BacktestSettings, run: Run
) -> Reference | None:
    try:
        incumbents = rate_incumbents(release.before.votes, settings)
    except InputError:
        return None  # such as the one baseline that every other model met
    judge_scores = judge_incumbents(
        incumbents,
        release.before.pool,
        judge,
        release.refit,
        run,
        samples=settings.calibration_samples,
        seed=settings.seed,
    )
    return build_reference(incumbents, judge_scores, families)
