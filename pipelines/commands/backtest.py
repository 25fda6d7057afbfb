"""`backtest`: how close the method comes on models whose live scores are known."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from autoeval.backtest import Trial, place_release
from autoeval.boards.board import as_arrays, fit_board
from autoeval.data.battles import has_text
from autoeval.data.readers import Sources, source_names
from autoeval.errors import InputError, listed
from autoeval.judges.base import Judge, Refit
from autoeval.judges.baselines import LengthJudge
from autoeval.method.arena import Arena
from autoeval.method.domains import ResolvedDomain
from autoeval.method.judge_scores import reliability_of
from autoeval.method.run import Run
from autoeval.rating.agreement import Scored, agreement
from autoeval.rating.ratings import Ratings
from autoeval.runtime.files import replacing_together, write_record
from autoeval.runtime.progress import track
from autoeval.runtime.spend import Meter
from autoeval.version import VERSION
from data_schemas.backtest import (
    Agreement,
    Backtest,
    BacktestSettings,
    FusedAgreement,
    HeldOutModel,
)
from data_schemas.spend import DryRun
from pipelines.reports.publishing import publish
from pipelines.run.config import write_config
from pipelines.run.domain_runs import over_domains, warnings_of_each
from pipelines.run.driver import open_run
from pipelines.run.inputs import Inputs
from pipelines.run.releases import choose_targets, releases, time_split

BACKTEST_FILE = "backtest.json"

_SMALL_BOARD = 15


def backtest(
    votes: Sources, settings: BacktestSettings | None = None, out: str | Path | None = None
) -> Backtest:
    """Places known models as if they were new, and compares with their live scores.

    Each model is held out in turn, or with a cutoff, every model first seen after it. With `out`,
    the judge's work is kept there and the result is saved.
    """
    settings, folder = settings or BacktestSettings(), None if out is None else Path(out)
    if folder is None and np.isfinite(Meter(settings.spend).caps).any():
        raise InputError("A capped backtest needs a folder to go on from. Add --out.")
    with open_run(folder, Meter(settings.spend), settings.workers, dry_run=False) as run:
        job = _Job(votes, settings, run)
        if folder:
            write_config(votes, settings, folder / "backtest.toml")
        result = over_domains(job.inputs.domains(run.store), job.backtest)
        result = result.model_copy(update={"usage": run.meter.usage()})
        if folder:
            with replacing_together(folder, last=BACKTEST_FILE) as draft:
                write_record(result, draft / BACKTEST_FILE)
                publish(result, draft)
    return result


def plan_backtest(votes: Sources, settings: BacktestSettings, out: str | Path | None) -> DryRun:
    folder = None if out is None else Path(out)
    with open_run(folder, Meter(settings.spend), settings.workers, dry_run=True) as run:
        job = _Job(votes, settings, run)
        warnings = warnings_of_each(job.inputs.domains(run.store), job.plan)
    return DryRun(usage=run.meter.usage(), warnings=warnings)


class _Job:
    def __init__(self, votes: Sources, settings: BacktestSettings, run: Run) -> None:
        if settings.released and not settings.cutoff:
            raise InputError(
                "Release dates serve a time split. Add --cutoff, or leave --released out."
            )
        self.votes, self.settings, self.run = votes, settings, run
        self.inputs = inputs = Inputs.read(votes, settings)
        cutoff = settings.cutoff
        self.split = time_split(inputs.arena, settings, cutoff) if cutoff else None
        known = self.split.known if self.split else pl.lit(True)
        self.judge, self.refit = inputs.judge_knowing(known, run.store)

    def backtest(self, domain: ResolvedDomain) -> Backtest:
        (arena, live, targets, warnings), split = self._within(domain), self.split
        trials = self._trials(arena, live, targets, self.judge, self.refit)
        models = sorted(_results(trials), key=lambda model: -model.live.score)
        if not models:
            raise InputError(
                f"None of the {len(trials)} models can be placed. Each needs a board of other "
                "models, and single-turn battles that the judge can vote on and was not trained "
                "on. Give other votes, or train the judge with a --reserve."
            )
        length = None
        if has_text(arena.pool):
            by_length = trials
            if not isinstance(self.judge, LengthJudge):
                by_length = self._trials(arena, live, targets, LengthJudge(), None)
            placed = {model.model for model in models}
            length = _agreement([m for m in _results(by_length) if m.model in placed], None)
        return Backtest(
            form=("time split" if split.dated else "approximate time split")
            if split
            else "each model held out",
            replay="p_a" not in arena.pool.columns,
            models=models,
            arena=_agreement(models, "arena"),
            calibrated=_agreement(models, None),
            no_judge=_agreement(models, "no_judge"),
            length=length,
            fused=_fused(models),
            reliability=reliability_of(
                pl.concat(trial.votes for trial in trials if trial.votes is not None)
            ),
            judge=self.judge.identity,
            usage={},
            votes=source_names(self.votes),
            settings=self.settings,
            autoeval_version=VERSION,
            warnings=[*warnings, *self.judge.cautions, *_notes(trials)],
        )

    def plan(self, domain: ResolvedDomain) -> list[str]:
        arena, live, targets, warnings = self._within(domain)
        self._trials(arena, live, targets, self.judge, self.refit)
        return warnings

    def _trials(
        self, arena: Arena, live: Ratings, targets: list[str], judge: Judge, refit: Refit | None
    ) -> list[Trial]:
        trials: Iterator[Trial] = (
            trial
            for release in releases(targets, self.split, arena, judge, refit)
            for trial in place_release(
                release,
                arena,
                live,
                self.inputs.families,
                self.settings,
                self.run,
                checked=judge is self.judge,
            )
        )
        if not self.run.dry_run:
            trials = track(trials, f"Placing with {judge.name}", len(targets))
        done = list(trials)
        judge.close()
        return done

    def _within(self, domain: ResolvedDomain) -> tuple[Arena, Ratings, list[str], list[str]]:
        """The domain's arena and live board, the models to place in it, and any doubts."""
        inputs = self.inputs.within(domain, self.run)
        arena, split = inputs.arena, self.split
        targets, doubts = choose_targets(arena, split, self.judge, self.refit, self.settings)
        warnings = [*inputs.warnings, *(split.warnings if split else []), *doubts]
        return arena, fit_board(arena.votes, self.settings.rating), targets, warnings


def _results(trials: list[Trial]) -> list[HeldOutModel]:
    return [trial.result for trial in trials if trial.result]


def _agreement(models: list[HeldOutModel], estimate: str | None) -> Agreement:
    """Of the named field of each model, or of its own, calibrated interval."""
    intervals = (getattr(model, estimate) if estimate else model for model in models)
    live = Scored(*as_arrays(model.live for model in models))
    informed = np.array(
        [model.informed if estimate is None else estimate != "no_judge" for model in models]
    )
    return agreement(Scored(*as_arrays(intervals)), live, informed)


def _fused(models: list[HeldOutModel]) -> FusedAgreement | None:
    if not (voted := [model for model in models if model.fused]):
        return None
    human_only = _agreement(voted, "human_only")
    return FusedAgreement(**_agreement(voted, "fused").model_dump(), human_only_mae=human_only.mae)


def _notes(trials: list[Trial]) -> Iterator[str]:
    placed = len(_results(trials))
    if skipped := [trial.model for trial in trials if trial.result is None]:
        yield f"Not placed, for want of a board or of battles to judge: {', '.join(skipped)}."
    for warning in dict.fromkeys(warning for trial in trials for warning in trial.warnings):
        affected = sum(warning in trial.warnings for trial in trials)
        yield f"For {affected} of {placed} models: {warning}"
    if doubted := [model.model for model in _results(trials) if not model.trusted]:
        yield (
            f"{len(doubted)} of {placed} models would be untrusted, and count in the figures all "
            f"the same: {listed(doubted)}."
        )
    if placed < _SMALL_BOARD:
        yield (
            f"With {placed} models, rank correlations say little. Compare the error with that of "
            "no judge instead."
        )
