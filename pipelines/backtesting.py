"""`backtest`: how close the method comes on models whose live scores are known."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from autoeval.backtest import Trial, duels_to_judge, place_release
from autoeval.battles import has_text
from autoeval.board import as_arrays, fit_board
from autoeval.errors import InputError
from autoeval.files import write_record
from autoeval.judges.base import Judge, Refit
from autoeval.judges.baselines import LengthJudge
from autoeval.progress import track
from autoeval.rating.agreement import Scored, agreement
from autoeval.spend import Meter
from autoeval.store import Store
from autoeval.survey import reliability_of
from autoeval.version import VERSION
from data_schemas.backtest import (
    Agreement,
    Backtest,
    BacktestSettings,
    FusedAgreement,
    HeldOutModel,
)
from data_schemas.spend import DryRun
from pipelines.config import write_config
from pipelines.inputs import Inputs
from pipelines.releases import choose_targets, releases, time_split
from pipelines.run_folder import run_store

BACKTEST_FILE = "backtest.json"

_SMALL_BOARD = 15


def backtest(
    votes: Sequence[str | Path],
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
    with run_store(folder) as store:
        run = _Run(votes, settings, store)
        if folder:
            write_config(votes, settings, folder / "backtest.toml")
        trials = run.trials(run.judge, run.refit)
        models = sorted(_results(trials), key=lambda model: -model.live.score)
        if not models:
            raise InputError(
                f"None of the {len(trials)} models can be placed. Each needs a board of other "
                "models, and single-turn battles that the judge can vote on and was not trained "
                "on. Give other votes, or train the judge with a --reserve."
            )
        length = None
        if has_text(run.arena.pool):
            by_length = (
                trials if isinstance(run.judge, LengthJudge) else run.trials(LengthJudge(), None)
            )
            placed = {model.model for model in models}
            length = _agreement([m for m in _results(by_length) if m.model in placed], None)
        split = run.split
        result = Backtest(
            form=("time split" if split.dated else "approximate time split")
            if split
            else "each model held out",
            replay=settings.answers is not None,
            models=models,
            arena=_agreement(models, "arena"),
            calibrated=_agreement(models, None),
            no_judge=_agreement(models, "no_judge"),
            length=length,
            fused=_fused(models),
            reliability=reliability_of(
                pl.concat(trial.judged for trial in trials if trial.judged is not None)
            ),
            judge=run.judge.identity,
            usage=run.meter.usage(),
            votes=[str(source) for source in votes],
            settings=settings,
            autoeval_version=VERSION,
            warnings=[*run.warnings, *run.judge.cautions, *_notes(trials)],
        )
        if folder:
            write_record(result, folder / BACKTEST_FILE)
    return result


def plan_backtest(
    votes: Sequence[str | Path], settings: BacktestSettings, out: str | Path | None
) -> DryRun:
    with run_store(None if out is None else Path(out)) as store:
        run = _Run(votes, settings, store)
        shown: dict[Judge, pl.DataFrame] = {}
        for release in releases(run.targets, run.split, run.arena, run.judge, run.refit):
            for judge, duels in duels_to_judge(release, run.arena, settings):
                if judge.costly:
                    both = pl.concat([shown.get(judge, duels.clear()), duels])
                    shown[judge] = both.unique(["key_a", "key_b"])
        # A held-out model's battles are the others' calibration, so it is all one account.
        for judge, duels in shown.items():
            judge.plan(duels, store, run.meter.accounts["calibration"])
    return DryRun(usage=run.meter.usage(), warnings=run.warnings)


class _Run:
    def __init__(
        self, votes: Sequence[str | Path], settings: BacktestSettings, store: Store
    ) -> None:
        if settings.released and not settings.cutoff:
            raise InputError(
                "Release dates serve a time split. Add --cutoff, or leave --released out."
            )
        self.settings, self.store, self.meter = settings, store, Meter(settings.spend)
        inputs = Inputs.read(votes, settings)
        self.arena = arena = inputs.arena
        self.split = split = (
            time_split(arena, settings, settings.cutoff) if settings.cutoff else None
        )
        self.live = fit_board(arena.votes, settings.rating)
        self.judge, self.refit = inputs.judge_knowing(split.known if split else pl.lit(True), store)
        self.targets, doubts = choose_targets(arena, split, self.judge, self.refit, settings)
        self.warnings = [*inputs.warnings, *(split.warnings if split else []), *doubts]

    def trials(self, judge: Judge, refit: Refit | None) -> list[Trial]:
        trials = (
            trial
            for release in releases(self.targets, self.split, self.arena, judge, refit)
            for trial in place_release(
                release, self.arena, self.live, self.settings, self.store, self.meter
            )
        )
        done = list(track(trials, f"Placing with {judge.name}", len(self.targets)))
        judge.close()
        return done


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
