"""The method: sample, generate, vote, score."""

from dataclasses import dataclass

import polars as pl

from autoeval.arena import Arena
from autoeval.battles import facing
from autoeval.duels import answer_battles, sample_battles, usable_duels
from autoeval.judges.base import Judge, Refit
from autoeval.placement import Placement, place
from autoeval.rating.ratings import Ratings
from autoeval.reference import Reference, build_reference, rate_incumbents
from autoeval.store import Store
from autoeval.targets import Target
from data_schemas.placement import RankSettings


@dataclass(frozen=True)
class RankedTarget:
    placement: Placement
    reference: Reference
    answered: pl.DataFrame  # every sampled battle, with the target's response and its status
    judged: pl.DataFrame
    human_votes: int


def rank_target(
    target: Target,
    arena: Arena,
    judge: Judge,
    refit: Refit | None,
    board: Ratings,
    settings: RankSettings,
    store: Store,
) -> RankedTarget:
    """Places one target on the human `board`. No other target has any part in it."""
    before = arena.without([target.name])
    incumbents = rate_incumbents(before.votes, settings)
    early_votes = facing(arena.votes, target.name)
    if target.name in judge.exposure.models and early_votes["count"].sum() < settings.enough_votes:
        early_votes = early_votes.clear()  # they trained the judge, and must not count twice

    battles = sample_battles(arena.pool, incumbents, judge, target, settings)
    answered = answer_battles(battles, target, store)
    judged = judge.vote(usable_duels(answered, target, settings), store)
    reference = build_reference(incumbents, before, judge, refit, settings, store)
    placement = place(reference, judged, early_votes, board, settings)

    judge.close()
    return RankedTarget(placement, reference, answered, judged, int(early_votes["count"].sum()))
