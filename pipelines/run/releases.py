"""The releases that a backtest replays: each model in turn, or all those after a cutoff."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

import polars as pl

from autoeval.backtest import Release
from autoeval.boards.incumbents import rate_incumbents
from autoeval.data.battles import first_seen, involves, models_in
from autoeval.data.readers import read_release_dates
from autoeval.errors import InputError
from autoeval.judges.base import Judge, Refit
from autoeval.method.arena import Arena
from autoeval.rating.line import MIN_INCUMBENTS
from data_schemas.backtest import BacktestSettings


class TimeSplit(NamedTuple):
    newcomers: set[str]
    known: pl.Expr  # the votes that had been cast by the cutoff
    absent: set[str]  # the models that were not yet known
    dated: bool
    warnings: list[str]

    def before(self, arena: Arena) -> Arena:
        arena = arena.without(self.absent)
        # Recorded answers have no date: they count as known if their models were.
        pool = arena.pool.filter(self.known) if "p_a" in arena.pool.columns else arena.pool
        return Arena(arena.votes.filter(self.known), pool)


def releases(
    targets: list[str], split: TimeSplit | None, arena: Arena, judge: Judge, refit: Refit | None
) -> Iterator[Release]:
    if split:
        yield Release(targets, split.before(arena), judge, refit)
        return
    for model in targets:
        blind = _also_without(model, refit) if refit else None
        refitted = blind(frozenset()) if blind and model in judge.training_data.models else judge
        yield Release([model], arena.without([model]), refitted, blind)


def _also_without(model: str, refit: Refit) -> Refit:
    return lambda others: refit(others | {model})


def choose_targets(
    arena: Arena,
    split: TimeSplit | None,
    judge: Judge,
    refit: Refit | None,
    settings: BacktestSettings,
) -> tuple[list[str], list[str]]:
    """The models to place, and any doubts about that choice."""
    pooled = models_in(arena.pool)
    established = rate_incumbents(arena.votes, settings).established
    targets = [m for m in established if m in pooled and (not split or m in split.newcomers)]
    if not targets:
        raise InputError(
            f"No model {'first seen after the cutoff ' if split else ''}has {settings.min_votes} "
            f"votes and battles to judge. Lower --min-votes{' or move --cutoff' if split else ''}."
        )
    seen = [] if refit else sorted(judge.training_data.models.intersection(targets))
    if not seen:
        return targets, []
    if len(targets) - len(seen) > (0 if split else MIN_INCUMBENTS):
        held_out = [model for model in targets if model not in seen]
        return held_out, [f"Not placed, as the judge was trained on them: {', '.join(seen)}."]
    return targets, [
        f"The judge was trained on {len(seen)} of the {len(targets)} models placed, so these "
        "figures flatter it: a new model is a stranger."
    ]


def time_split(arena: Arena, settings: BacktestSettings, cutoff: date) -> TimeSplit:
    end = datetime.combine(cutoff + timedelta(days=1), time())
    voted = first_seen(arena.votes)
    released = read_release_dates(settings.released, settings.reading) if settings.released else {}
    arrivals = {model: max(day, voted.get(model, day)) for model, day in (voted | released).items()}
    models = models_in(arena.votes)
    incumbents = {model for model in models if model in arrivals and arrivals[model] < end}
    undated = models - arrivals.keys()
    if undated == models:
        raise InputError(
            "A time split needs dates, and none of these models has one. Add a `timestamp` column "
            "to the votes, or give --released: a file with the columns model and released."
        )
    known = ~involves(models - incumbents)
    warnings = []
    if voted:
        known &= pl.col("time") < end
        if unknown := int(arena.votes.filter(pl.col("time").is_null())["count"].sum()):
            warnings.append(f"{unknown:,} votes have no date, and count as cast after the cutoff.")
    else:
        warnings.append(
            "This time split is approximate: the votes have no dates, so those between models "
            "released by the cutoff count as known, whenever they were cast."
        )
    if arena.votes.filter(known).is_empty():
        raise InputError(f"No vote was cast by {cutoff}. Choose a later --cutoff.")
    if undated:
        warnings.append(f"Left out, as they have no release date: {', '.join(sorted(undated))}.")
    return TimeSplit(
        models - incumbents - undated, known, models - incumbents, bool(voted), warnings
    )
