"""Placing models whose live scores are known, as if they had just been released.

It is the method of `rank` without its second step: a model's own battles hold its answers.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_

import polars as pl

from autoeval.boards.board import interval_of
from autoeval.boards.families import Families
from autoeval.boards.incumbents import rate_incumbents
from autoeval.checks.answers import Checked
from autoeval.data.battles import draw, facing, without_text
from autoeval.errors import InputError
from autoeval.judges.base import Refittable
from autoeval.method.arena import Arena
from autoeval.method.calibrate import Evidence, Reference, SurveyedJudge, build_reference
from autoeval.method.checks import check
from autoeval.method.judge_scores import judge_incumbents, try_judges
from autoeval.method.losses import Losses
from autoeval.method.run import Run
from autoeval.method.sample import sample_recorded
from autoeval.method.score import score
from autoeval.method.signals import further_signals
from autoeval.method.vote import vote
from autoeval.rating.ratings import Ratings
from data_schemas.backtest import BacktestSettings, HeldOutModel


@dataclass(frozen=True)
class Release:
    """Some models, and what was known before they came."""

    targets: list[str]
    before: Arena
    judges: Sequence[Refittable]  # none when nothing is left to train one on


@dataclass(frozen=True)
class Trial:
    """One model's placement. It has no result if it cannot be placed, or in a dry run."""

    model: str
    result: HeldOutModel | None = None
    warnings: tuple[str, ...] = ()
    votes: pl.DataFrame | None = None  # the judge's, without their text
    checking: Future[Checked] | None = None

    def checked(self) -> "Trial":
        """With its doubts, once they are found."""
        if not (self.result and self.checking):
            return self
        doubts = self.checking.result().doubts
        result = self.result.model_copy(update={"trusted": not doubts, "doubts": doubts})
        return replace(self, result=result, checking=None)


def place_release(
    release: Release,
    arena: Arena,
    live: Ratings,
    families: Families,
    evidence: Evidence,
    settings: BacktestSettings,
    run: Run,
    *,
    checker: Executor | None,
) -> Iterator[Trial]:
    """Places the targets from their own battles in the whole `arena`.

    The `evidence` has no judges: those are the release's. The `checker` looks for doubts while the
    next model is placed. Without one no row gets a doubt, which spares a baseline the time.
    """
    reference = release.judges and _reference(release, families, evidence, settings, run)
    if not reference:
        yield from map(Trial, release.targets)
        return
    incumbents, seed = reference.incumbents, settings.seed
    seen = reduce(or_, (one.judge.training_data for one in release.judges))
    for model in release.targets:
        battles = sample_recorded(
            arena.pool, model, incumbents, seen, samples=settings.samples, seed=seed
        )
        voting = partial(
            vote,
            battles,
            rating=incumbents.rating,
            run=run,
            limits=None,
            judged_opponents_only=True,
            keep_loaded=True,
            # A held-out model's battles are the others' calibration, so a plan has one account.
            purpose="calibration" if run.dry_run else "judge",
        )
        votes = voting(release.judges[0].judge, reference.judge_scores)
        further = further_signals(model, votes, reference, voting)
        if not votes["vote"].count():
            yield Trial(model)
            continue
        losses, votes = Losses.among(votes, votes), votes.drop_nulls("vote")
        human_votes = incumbents.votes_against(arena.votes, model)
        early_votes = draw(human_votes, settings.human_votes, "early", seed)
        placement = score(votes, losses, early_votes, reference, live, further=further)
        checking = checker.submit(check, model, votes, reference, placement) if checker else None
        result = HeldOutModel(
            **placement.calibrated.model_dump(),
            model=model,
            informed=placement.has_say,
            verified=reference.report.verified,
            live=interval_of(live, model),
            arena=placement.arena,
            no_judge=placement.no_judge,
            fused=placement.headline if placement.human_only else None,
            human_only=placement.human_only,
            soft_votes=int(votes["count"].sum()),
            votes=0 if arena.published else int(facing(arena.votes, model)["count"].sum()),
            family=placement.family,
            signals=placement.parts,
        )
        yield Trial(model, result, tuple(reference.warnings), without_text(votes), checking)


def _reference(
    release: Release, families: Families, evidence: Evidence, settings: BacktestSettings, run: Run
) -> Reference | None:
    try:
        incumbents = rate_incumbents(release.before.votes, settings)
    except InputError:
        return None  # such as the one baseline that every other model met
    try_judges(incumbents, release.before.pool, release.judges, settings, run)
    survey = partial(
        judge_incumbents, run=run, samples=settings.calibration_samples, seed=settings.seed
    )
    first, *others = (
        SurveyedJudge(judge, survey(incumbents, release.before.pool, judge, refit))
        for judge, refit in release.judges
    )
    evidence = replace(evidence, judges=others)
    return build_reference(incumbents, first.survey, families, evidence, first.judge.name)
