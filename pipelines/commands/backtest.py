"""`backtest`: how close the method comes on models whose live scores are known."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from autoeval.backtest import Trial, duels_to_judge, place_release
from autoeval.boards.board import as_arrays, fit_board
from autoeval.data.battles import has_text
from autoeval.data.readers import Sources, source_names
from autoeval.errors import InputError
from autoeval.judges.base import Judge, Refit
from autoeval.judges.baselines import LengthJudge
from autoeval.method.arena import Arena
from autoeval.method.domains import ResolvedDomain
from autoeval.method.judge_scores import reliability_of
from autoeval.rating.agreement import Scored, agreement
from autoeval.runtime.files import replacing_together, write_record
from autoeval.runtime.progress import track
from autoeval.runtime.spend import Meter
from autoeval.runtime.store import Store
from autoeval.runtime.workers import on_workers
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
from pipelines.run.domain_runs import in_each, over_domains
from pipelines.run.inputs import Inputs
from pipelines.run.releases import choose_targets, releases, time_split
from pipelines.run.run_folder import run_store

BACKTEST_FILE = "backtest.json"

_SMALL_BOARD = 15


def backtest(
    votes: Sources,
    settings: BacktestSettings | None = None,
    out: str | Path | None = None,
) -> Backtest:
    """Places known models as if they were new, and compares with their live scores.

    Each model is held out in turn, or with a cutoff, every model first seen after it. With `out`,
    the judge's work is kept there and the result is saved.
    """
    settings, folder = settings or BacktestSettings(), None if out is None else Path(out)
    if folder is None and np.isfinite(Meter(settings.spend).caps).any():
        raise InputError("A capped backtest needs a folder to go on from. Add --out.")
    with on_workers(settings.workers), run_store(folder) as store:
        run = _Run(votes, settings, store)
        if folder:
            write_config(source_names(votes), settings, folder / "backtest.toml")
        result = over_domains(run.inputs.scopes(store), run.backtest)
        result = result.model_copy(update={"usage": run.meter.usage()})
        if folder:
            with replacing_together(folder, last=BACKTEST_FILE) as draft:
                write_record(result, draft / BACKTEST_FILE)
                publish(result, draft)
    return result


def plan_backtest(votes: Sources, settings: BacktestSettings, out: str | Path | None) -> DryRun:
    with run_store(None if out is None else Path(out)) as store:
        run = _Run(votes, settings, store)
        warnings, failures = in_each(run.inputs.scopes(store), run.plan)
    return DryRun(usage=run.meter.usage(), warnings=list(dict.fromkeys(chain(failures, *warnings))))


class _Run:
    def __init__(self, votes: Sources, settings: BacktestSettings, store: Store) -> None:
        if settings.released and not settings.cutoff:
            raise InputError(
                "Release dates serve a time split. Add --cutoff, or leave --released out."
            )
        self.votes, self.settings, self.store = votes, settings, store
        self.meter = Meter(settings.spend)
        self.inputs = inputs = Inputs.read(votes, settings)
        self.split = split = (
            time_split(inputs.arena, settings, settings.cutoff) if settings.cutoff else None
        )
        self.judge, self.refit = inputs.judge_knowing(split.known if split else pl.lit(True), store)

    def backtest(self, scope: ResolvedDomain) -> Backtest:
        arena, targets, warnings = self._within(scope, dry_run=False)
        live, split = fit_board(arena.votes, self.settings.rating), self.split

        def trials_with(judge: Judge, refit: Refit | None) -> list[Trial]:
            trials = (
                trial
                for release in releases(targets, split, arena, judge, refit)
                for trial in place_release(
                    release, arena, live, self.settings, self.store, self.meter
                )
            )
            done = list(track(trials, f"Placing with {judge.name}", len(targets)))
            judge.close()
            return done

        trials = trials_with(self.judge, self.refit)
        models = sorted(_results(trials), key=lambda model: -model.live.score)
        if not models:
            raise InputError(
                f"None of the {len(trials)} models can be placed. Each needs a board of other "
                "models, and single-turn battles that the judge can vote on and was not trained "
                "on. Give other votes, or train the judge with a --reserve."
            )
        length = None
        if has_text(arena.pool):
            is_length = isinstance(self.judge, LengthJudge)
            by_length = trials if is_length else trials_with(LengthJudge(), None)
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
                pl.concat(trial.judged for trial in trials if trial.judged is not None)
            ),
            judge=self.judge.identity,
            usage={},
            votes=source_names(self.votes),
            settings=self.settings,
            autoeval_version=VERSION,
            warnings=[*warnings, *self.judge.cautions, *_notes(trials)],
        )

    def plan(self, scope: ResolvedDomain) -> list[str]:
        arena, targets, warnings = self._within(scope, dry_run=True)
        shown: dict[Judge, pl.DataFrame] = {}
        for release in releases(targets, self.split, arena, self.judge, self.refit):
            for judge, duels in duels_to_judge(release, arena, self.settings):
                if judge.costly:
                    both = pl.concat([shown.get(judge, duels.clear()), duels])
                    shown[judge] = both.unique(["key_a", "key_b"])
        # A held-out model's battles are the others' calibration, so it is all one account.
        for judge, duels in shown.items():
            judge.plan(duels, self.store, self.meter.accounts["calibration"])
        return [*scope.warnings, *warnings]

    def _within(
        self, scope: ResolvedDomain, *, dry_run: bool
    ) -> tuple[Arena, list[str], list[str]]:
        """The domain's arena, the models to place in it, and any doubts."""
        inputs = self.inputs.within(scope, self.store, self.meter, dry_run=dry_run)
        arena, split = inputs.arena, self.split
        targets, doubts = choose_targets(arena, split, self.judge, self.refit, self.settings)
        return arena, targets, [*inputs.warnings, *(split.warnings if split else []), *doubts]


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
    if placed < _SMALL_BOARD:
        yield (
            f"With {placed} models, rank correlations say little. Compare the error with that of "
            "no judge instead."
        )
