"""`backtest`: how close the method comes on models whose live scores are known."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from autoeval.arena import Arena
from autoeval.backtest import Trial, place_unseen
from autoeval.battles import first_seen, has_text, involves
from autoeval.board import fit_board
from autoeval.errors import InputError
from autoeval.files import write_record
from autoeval.judges.base import Judge, Refit
from autoeval.judges.baselines import LengthJudge
from autoeval.progress import track
from autoeval.rating.agreement import Scored, agreement
from autoeval.rating.calibration import MIN_INCUMBENTS
from autoeval.rating.ratings import Ratings
from autoeval.readers import read_release_dates
from autoeval.reference import rate_incumbents
from autoeval.store import Store
from autoeval.version import VERSION
from data_schemas.backtest import (
    Agreement,
    Backtest,
    BacktestSettings,
    FusedAgreement,
    HeldOutModel,
)
from data_schemas.board import Interval
from pipelines.inputs import Inputs
from pipelines.run_folder import run_store

BACKTEST_FILE = "backtest.json"

_SMALL_BOARD = 15


class _TimeSplit(NamedTuple):
    newcomers: set[str]
    known: pl.Expr  # the votes that had been cast by the cutoff
    before: Arena
    dated: bool
    warnings: list[str]


def backtest(
    votes: Sequence[str | Path],
    settings: BacktestSettings | None = None,
    out: str | Path | None = None,
) -> Backtest:
    """Places known models as if they were new, and compares with their live scores.

    Each model is held out in turn, or with a cutoff, every model first seen after it. With `out`,
    the judge's work is kept there and the result is saved.
    """
    settings = settings or BacktestSettings()
    if settings.released and not settings.cutoff:
        raise InputError("Release dates serve a time split. Add --cutoff, or leave --released out.")
    inputs = Inputs.read(votes, settings)
    split = _time_split(inputs, settings, settings.cutoff) if settings.cutoff else None
    live = fit_board(inputs.arena.votes, settings.rating)
    with run_store(None if out is None else Path(out)) as store:
        judge, refit = inputs.judge_knowing(split.known if split else pl.lit(True), store)
        targets, doubts = _targets(inputs.arena, split, judge, refit, settings)

        def trials(judge: Judge, refit: Refit | None) -> list[Trial]:
            run = _trials(targets, split, inputs.arena, judge, refit, live, settings, store)
            return list(track(run, f"Placing with {judge.name}", len(targets)))

        judged = trials(judge, refit)
        judge.close()
        models = sorted(_results(judged), key=lambda model: -model.live.score)
        if not models:
            raise InputError(
                f"None of the {len(targets)} models has a single-turn battle that the judge can "
                "vote on and was not trained on. Give other votes, or train with --reserve."
            )
        length = None
        if has_text(inputs.arena.pool):
            by_length = judged if isinstance(judge, LengthJudge) else trials(LengthJudge(), None)
            placed = {model.model for model in models}
            length = _agreement([m for m in _results(by_length) if m.model in placed], None)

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
            judge=judge.identity,
            votes=[str(source) for source in votes],
            settings=settings,
            autoeval_version=VERSION,
            warnings=[
                *inputs.warnings,
                *(split.warnings if split else []),
                *doubts,
                *_notes(judged),
            ],
        )
        if out is not None:
            write_record(result, Path(out) / BACKTEST_FILE)
    return result


def _trials(
    targets: list[str],
    split: _TimeSplit | None,
    arena: Arena,
    judge: Judge,
    refit: Refit | None,
    live: Ratings,
    settings: BacktestSettings,
    store: Store,
) -> Iterator[Trial]:
    if split:
        yield from place_unseen(targets, split.before, arena, judge, refit, live, settings, store)
        return
    for model in targets:
        blind = _also_without(model, refit) if refit else None
        stranger = blind(frozenset()) if blind and model in judge.exposure.models else judge
        if stranger is None:
            yield Trial(model, None, [])
            continue
        before = arena.without([model])
        yield from place_unseen([model], before, arena, stranger, blind, live, settings, store)


def _also_without(model: str, refit: Refit) -> Refit:
    return lambda others: refit(others | {model})


def _targets(
    arena: Arena,
    split: _TimeSplit | None,
    judge: Judge,
    refit: Refit | None,
    settings: BacktestSettings,
) -> tuple[list[str], list[str]]:
    """The models to place, and any doubts about that choice."""
    pooled = {*arena.pool["model_a"].unique(), *arena.pool["model_b"].unique()}
    established = rate_incumbents(arena.votes, settings).established
    targets = [m for m in established if m in pooled and (not split or m in split.newcomers)]
    if not targets:
        raise InputError(
            f"No model {'first seen after the cutoff ' if split else ''}has {settings.min_votes} "
            f"votes and battles to judge. Lower --min-votes{' or move --cutoff' if split else ''}."
        )
    seen = [] if refit else sorted(judge.exposure.models.intersection(targets))
    if not seen:
        return targets, []
    if len(targets) - len(seen) > (0 if split else MIN_INCUMBENTS):
        strangers = [model for model in targets if model not in seen]
        return strangers, [f"Not placed, as the judge was trained on them: {', '.join(seen)}."]
    return targets, [
        f"The judge was trained on {len(seen)} of the {len(targets)} models placed, so these "
        "figures flatter it: a new model is a stranger."
    ]


def _time_split(inputs: Inputs, settings: BacktestSettings, cutoff: date) -> _TimeSplit:
    arena, end = inputs.arena, datetime.combine(cutoff + timedelta(days=1), time())
    voted = first_seen(arena.votes)
    arrivals = voted | (read_release_dates(settings.released) if settings.released else {})
    models = {*arena.votes["model_a"].unique(), *arena.votes["model_b"].unique()}
    incumbents = {model for model in models if model in arrivals and arrivals[model] < end}
    undated = models - arrivals.keys()
    if undated == models:
        raise InputError(
            "A time split needs dates, and none of these models has one. Add a `timestamp` column "
            "to the votes, or give --released: a file with the columns model and released."
        )
    known = ~involves(models - incumbents)
    before, warnings = arena.without(models - incumbents), []
    if voted:
        known &= pl.col("time") < end
        pool = before.pool if settings.answers else before.pool.filter(known)
        before = replace(before, votes=before.votes.filter(known), pool=pool)
        if unknown := int(arena.votes.filter(pl.col("time").is_null())["count"].sum()):
            warnings.append(f"{unknown:,} votes have no date, and count as cast after the cutoff.")
    else:
        warnings.append(
            "This time split is approximate: the votes have no dates, so those between models "
            "released by the cutoff count as known, whenever they were cast."
        )
    if before.votes.is_empty():
        raise InputError(f"No vote was cast by {cutoff}. Choose a later --cutoff.")
    if undated:
        warnings.append(f"Left out, as they have no release date: {', '.join(sorted(undated))}.")
    return _TimeSplit(models - incumbents - undated, known, before, bool(voted), warnings)


def _results(trials: list[Trial]) -> list[HeldOutModel]:
    return [trial.result for trial in trials if trial.result]


def _scored(intervals: Iterable[Interval]) -> Scored:
    rows = [
        (i.score, -np.inf if i.low is None else i.low, np.inf if i.high is None else i.high)
        for i in intervals
    ]
    return Scored(*np.transpose(rows))


def _agreement(models: list[HeldOutModel], estimate: str | None) -> Agreement:
    """Of the named field of each model, or of its own, calibrated interval."""
    intervals = (getattr(model, estimate) if estimate else model for model in models)
    live = _scored(model.live for model in models)
    return agreement(_scored(intervals), live, ordered=estimate != "no_judge")


def _fused(models: list[HeldOutModel]) -> FusedAgreement | None:
    if not (voted := [model for model in models if model.fused]):
        return None
    human_only = _agreement(voted, "human_only")
    return FusedAgreement(**_agreement(voted, "fused").model_dump(), human_only_mae=human_only.mae)


def _notes(trials: list[Trial]) -> Iterator[str]:
    placed = len(_results(trials))
    if skipped := [trial.model for trial in trials if trial.result is None]:
        yield f"Not placed, as the judge can vote on none of their battles: {', '.join(skipped)}."
    for warning in dict.fromkeys(warning for trial in trials for warning in trial.warnings):
        affected = sum(warning in trial.warnings for trial in trials)
        yield f"For {affected} of {placed} models: {warning}"
    if placed < _SMALL_BOARD:
        yield (
            f"With {placed} models, rank correlations say little. Compare the error with that of "
            "no judge instead."
        )
