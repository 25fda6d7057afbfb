"""The releases that a backtest replays: each model or family in turn, or in order of time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

import polars as pl

from autoeval.backtest import Release
from autoeval.boards.incumbents import rate_incumbents
from autoeval.boards.matching import matched
from autoeval.data.battles import first_seen, involves, models_in
from autoeval.data.readers import read_release_dates
from autoeval.errors import InputError, listed
from autoeval.judges.base import Judge, Refit, Refittable
from autoeval.method.arena import Arena
from autoeval.rating.line import MIN_INCUMBENTS
from data_schemas.backtest import BacktestSettings

_ENOUGH_EARLIER = 15


class _Arrivals(NamedTuple):
    times: dict[str, datetime]
    warnings: list[str]  # they name each model that lacks a release date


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
        return replace(arena, votes=arena.votes.filter(self.known), pool=pool)


def held_out(
    targets: list[str], family_of: Callable[[str], str], arena: Arena, judges: Sequence[Refittable]
) -> Iterator[Release]:
    """Each family in turn, with all its members hidden, whether or not they are placed."""
    families = {model: family_of(model) for model in models_in(arena.votes)}
    for family in dict.fromkeys(map(family_of, targets)):
        hidden = frozenset(model for model in families if families[model] == family)
        blind = [_without(hidden, *one) for one in judges]
        left = list(filter(None, blind)) if all(blind) else []
        yield Release([model for model in targets if model in hidden], arena.without(hidden), left)


def _without(hidden: frozenset[str], judge: Judge, refit: Refit | None) -> Refittable | None:
    if refit is None:
        return Refittable(judge)
    refitted = refit(hidden) if hidden & judge.training_data.models else judge
    return Refittable(refitted, lambda others: refit(others | hidden)) if refitted else None


def forward(targets: list[str], arena: Arena, settings: BacktestSettings) -> list[TimeSplit]:
    """A split for each day on which some came, once there were enough of them before."""
    arrivals = _arrivals(arena, settings)
    days = {model: arrivals.times[model].date() for model in targets if model in arrivals.times}
    splits = [
        _split(arena, arrivals, day - timedelta(days=1))._replace(
            newcomers={model for model in days if days[model] == day}
        )
        for day in sorted(set(days.values()))
        if sum(other < day for other in days.values()) >= _ENOUGH_EARLIER
    ]
    if not splits:
        raise InputError(
            f"A forward split places the models that have {_ENOUGH_EARLIER} earlier ones with a "
            f"date, {_enough(settings)} and battles to judge, and none of these {len(days)} has. "
            f"Lower --min-votes, or use --cutoff or --split family.{_also(arrivals.warnings)}"
        )
    return splits


def placeable(arena: Arena, settings: BacktestSettings) -> list[str]:
    pooled = models_in(arena.pool)
    return [
        model for model in rate_incumbents(arena.votes, settings).established if model in pooled
    ]


def choose_targets(
    arena: Arena,
    split: TimeSplit | None,
    judges: Sequence[Refittable],
    settings: BacktestSettings,
) -> tuple[list[str], list[str]]:
    """The models to place, and any doubts about that choice."""
    targets = [m for m in placeable(arena, settings) if not split or m in split.newcomers]
    if not targets:
        raise InputError(
            f"No model {'first seen after the cutoff ' if split else ''}has {_enough(settings)} "
            f"and battles to judge. Lower --min-votes{' or move --cutoff' if split else ''}."
            f"{_also(split.warnings if split else [])}"
        )
    notes = []
    asked = models_in(arena.pool) & (split.newcomers if split else models_in(arena.votes))
    if (few := sorted(asked.difference(targets))) and not settings.min_votes:
        notes = [f"Not placed, as their votes are too few to give a live score: {listed(few)}."]
    fixed = [judge.training_data.models for judge, refit in judges if refit is None]
    seen = sorted(model for model in targets if any(model in known for known in fixed))
    if not seen:
        return targets, notes
    if len(targets) - len(seen) > (0 if split else MIN_INCUMBENTS):
        held_out = [model for model in targets if model not in seen]
        return held_out, [
            *notes,
            f"Not placed, as the judge was trained on them: {', '.join(seen)}.",
        ]
    return targets, [
        *notes,
        f"The judge was trained on {len(seen)} of the {len(targets)} models placed, so these "
        "figures flatter it: a new model is a stranger.",
    ]


def time_split(arena: Arena, settings: BacktestSettings, cutoff: date) -> TimeSplit:
    return _split(arena, _arrivals(arena, settings), cutoff)


def _arrivals(arena: Arena, settings: BacktestSettings) -> _Arrivals:
    models, voted = models_in(arena.votes), first_seen(arena.votes)
    rows = read_release_dates(settings.released, settings.reading) if settings.released else {}
    released = {model: rows[name] for model, name in matched(sorted(models), rows, {}).items()}
    times = {model: max(day, voted.get(model, day)) for model, day in (voted | released).items()}
    if not times:
        raise InputError(
            "A time split needs dates, and none of these models has one: "
            f"{listed(sorted(models))}. Add a `timestamp` column to the votes, or give --released: "
            "a file with the columns model and released."
        )
    lacking = {
        "Left out, as they have no release date": models - times.keys(),
        "Dated by their first vote, as they have no release date": (
            voted.keys() - released.keys() if settings.released else set()
        ),
    }
    return _Arrivals(
        times, [f"{why}: {', '.join(sorted(names))}." for why, names in lacking.items() if names]
    )


def _enough(settings: BacktestSettings) -> str:
    return f"{settings.min_votes or 'enough'} votes"


def _also(warnings: Sequence[str]) -> str:
    """A run that stops shows no warning, and these may be its cause."""
    return "".join(f" {warning}" for warning in warnings)


def _split(arena: Arena, arrivals: _Arrivals, cutoff: date) -> TimeSplit:
    end = datetime.combine(cutoff + timedelta(days=1), time())
    models, voted = models_in(arena.votes), first_seen(arena.votes)
    incumbents = {model for model, arrival in arrivals.times.items() if arrival < end}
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
        raise InputError(
            f"No vote was cast by {cutoff}. Choose a later --cutoff.{_also(arrivals.warnings)}"
        )
    newcomers = arrivals.times.keys() - incumbents
    return TimeSplit(
        newcomers, known, models - incumbents, bool(voted), warnings + arrivals.warnings
    )
