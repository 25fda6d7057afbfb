"""`backtest`: how close the method comes on models whose live scores are known."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from autoeval.backtest import Release, Trial, place_release
from autoeval.boards.stand_in import shown_board
from autoeval.data.battles import has_text, models_in
from autoeval.data.readers import Sources, source_names
from autoeval.errors import InputError, listed
from autoeval.judges.base import Refittable
from autoeval.judges.baselines import LengthJudge
from autoeval.method.arena import Arena
from autoeval.method.calibrate import Evidence
from autoeval.method.domains import ResolvedDomain
from autoeval.method.judge_scores import reliability_of
from autoeval.method.peers import Peers
from autoeval.method.run import Run
from autoeval.rating.ratings import Ratings
from autoeval.runtime.files import replacing_together, write_record
from autoeval.runtime.progress import track
from autoeval.runtime.spend import Meter
from autoeval.version import VERSION
from data_schemas.backtest import Backtest, BacktestSettings, Form, HeldOutModel
from data_schemas.spend import DryRun
from pipelines.reports.publishing import publish
from pipelines.run.backtest_figures import agreement_of, fused_agreement, signal_agreements
from pipelines.run.config import write_config
from pipelines.run.domain_runs import over_domains, warnings_of_each
from pipelines.run.driver import open_run
from pipelines.run.inputs import Inputs, refuse_link
from pipelines.run.releases import (
    TimeSplit,
    choose_targets,
    forward,
    held_out,
    placeable,
    time_split,
)

BACKTEST_FILE = "backtest.json"

_SMALL_BOARD = 15
_FORMS: dict[str, Form] = {
    "model": "each model held out",
    "family": "each family held out",
    "forward": "forward in time",
}


def backtest(
    votes: Sources, settings: BacktestSettings | None = None, out: str | Path | None = None
) -> Backtest:
    """Places known models as if they were new, and compares with their live scores.

    The settings' `split` or `cutoff` says what is hidden with each. With `out`, the judges' work is
    kept there and the result is saved.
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
        _check_split(settings)
        refuse_link(votes, settings, "backtest")
        self.votes, self.settings, self.run = votes, settings, run
        self.inputs = inputs = Inputs.read(votes, settings)
        cutoff = settings.cutoff
        self.split = time_split(inputs.arena, settings, cutoff) if cutoff else None
        known = self.split.known if self.split else pl.lit(True)
        self.judges = inputs.judges_knowing(known, run.store)

    def backtest(self, domain: ResolvedDomain) -> Backtest:
        plan, (first, *others) = self._plan(domain), (one.judge for one in self.judges)
        by_length, checker = None, ThreadPoolExecutor(1)
        try:
            trials = self._trials(plan, self.judges, self._evidence(plan.arena), checker)
            if has_text(plan.arena.pool) and not isinstance(first, LengthJudge):
                by_length = self._trials(plan, [Refittable(LengthJudge())], Evidence())
            trials = [trial.checked() for trial in trials]
        finally:
            checker.shutdown(cancel_futures=True)
        models = sorted(_results(trials), key=lambda model: -model.live.score)
        if not models:
            raise InputError(
                f"None of the {len(trials)} models can be placed. Each needs a board of other "
                "models, and single-turn battles that the judge can vote on and was not trained "
                "on. Give other votes, or train the judge with a --reserve."
            )
        signals, length = signal_agreements(models), None
        if isinstance(first, LengthJudge):
            length = signals[0].alone if len(signals) > 1 else agreement_of(models, None)
        elif by_length:
            placed = {model.model for model in models}
            length = agreement_of([m for m in _results(by_length) if m.model in placed], None)
        cautions = [caution for judge in (first, *others) for caution in judge.cautions]
        return Backtest(
            form=self._form(),
            replay="p_a" not in plan.arena.pool.columns,
            models=models,
            arena=agreement_of(models, "arena"),
            calibrated=agreement_of(models, None),
            no_judge=agreement_of(models, "no_judge"),
            length=length,
            fused=fused_agreement(models),
            reliability=reliability_of(
                pl.concat(trial.votes for trial in trials if trial.votes is not None)
            ),
            signals=signals,
            judge=first.identity,
            other_judges=[judge.identity for judge in others],
            usage={},
            votes=source_names(self.votes),
            settings=self.settings,
            autoeval_version=VERSION,
            warnings=[*plan.warnings, *cautions, *_notes(trials)],
        )

    def plan(self, domain: ResolvedDomain) -> list[str]:
        self._trials(plan := self._plan(domain), self.judges, Evidence())
        return plan.warnings

    def _form(self) -> Form:
        if self.split:
            return "time split" if self.split.dated else "approximate time split"
        return _FORMS[self.settings.split]

    def _trials(
        self,
        plan: "_Plan",
        judges: list[Refittable],
        evidence: Evidence,
        checker: Executor | None = None,
    ) -> list[Trial]:
        trials: Iterator[Trial] = (
            trial
            for release in self._releases(plan, judges)
            for trial in place_release(
                release,
                plan.arena,
                plan.live,
                self.inputs.families,
                evidence,
                self.settings,
                self.run,
                checker=checker,
            )
        )
        if not self.run.dry_run:
            names = ", ".join(one.judge.name for one in judges)
            trials = track(trials, f"Placing with {names}", len(plan.targets))
        done = list(trials)
        for judge, _ in judges:
            judge.close()
        return done

    def _releases(self, plan: "_Plan", judges: list[Refittable]) -> Iterator[Release]:
        if not plan.splits:
            by_family = self.settings.split == "family"
            family_of = self.inputs.families.of if by_family else str
            yield from held_out(plan.targets, family_of, plan.arena, judges)
        for split in plan.splits:
            known = judges
            if split is not self.split and any(one.refit for one in judges):
                known = self.inputs.judges_knowing(split.known, self.run.store)
            targets = [model for model in plan.targets if model in split.newcomers]
            yield Release(targets, split.before(plan.arena), known)

    def _evidence(self, arena: Arena) -> Evidence:
        if not (self.settings.resemblance and has_text(arena.pool)):
            return Evidence(files=self.inputs.files)
        seen = reduce(or_, (one.judge.training_data for one in self.judges))
        prompts = seen.unseen(arena.pool)["prompt_key"].sort()  # hashes, so in no telling order
        return Evidence(
            peers=Peers.of(arena.pool, prompts, self.run.store), files=self.inputs.files
        )

    def _plan(self, domain: ResolvedDomain) -> "_Plan":
        inputs, settings = self.inputs.within(domain, self.run), self.settings
        arena, splits = inputs.arena, [self.split] if self.split else []
        targets, doubts = choose_targets(arena, self.split, self.judges, settings)
        if settings.split == "forward":
            splits = forward(placeable(arena, settings), self.inputs.arena, settings)
            targets = [m for split in splits for m in targets if m in split.newcomers]
        on_board = sorted(models_in(arena.votes))
        for model in targets:  # a bad cell must cost nothing
            inputs.files.check(model, on_board)
        warnings = [*inputs.warnings, *(splits[0].warnings if splits else []), *doubts]
        warnings += inputs.files.warnings(on_board)
        live = shown_board(arena.votes, settings.rating, arena.published)
        return _Plan(arena.coded(), live, targets, splits, warnings)


class _Plan(NamedTuple):
    """For one domain."""

    arena: Arena
    live: Ratings
    targets: list[str]
    splits: list[TimeSplit]  # none unless it goes by time
    warnings: list[str]


def _check_split(settings: BacktestSettings) -> None:
    if settings.cutoff and settings.split != "model":
        raise InputError(
            f"--cutoff is a split of its own. Leave it or --split {settings.split} out."
        )
    if settings.released and not (settings.cutoff or settings.split == "forward"):
        raise InputError(
            "Release dates serve a time split. Add --cutoff or --split forward, or leave "
            "--released out."
        )


def _results(trials: list[Trial]) -> list[HeldOutModel]:
    return [trial.result for trial in trials if trial.result]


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
