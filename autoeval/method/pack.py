"""A reference pack: all that `rank` needs besides the target. It builds one in passing."""

from dataclasses import dataclass

import polars as pl

from autoeval.boards.incumbents import rate_incumbents
from autoeval.judges.base import Judge, Refit
from autoeval.method.arena import Arena
from autoeval.method.judge_scores import incumbents_duels, survey_incumbents
from autoeval.method.sample import sample_battles
from autoeval.runtime.spend import Account
from autoeval.runtime.store import Store
from data_schemas.pack import Survey
from data_schemas.placement import PackSettings


@dataclass(frozen=True)
class Pack:
    votes: pl.DataFrame  # every human vote, without text
    battles: pl.DataFrame  # in the order in which targets get them, the opponent in seat B
    judge: Judge
    survey: Survey | None


def build_pack(
    arena: Arena,
    hidden: frozenset[str],
    judge: Judge,
    refit: Refit | None,
    settings: PackSettings,
    store: Store,
    account: Account,
    *,
    dry_run: bool = False,
) -> Pack:
    """Samples the battles and surveys the incumbents.

    Args:
        hidden: A target that already has votes or answers. It is no incumbent.
        dry_run: Only charge the account with what the survey would ask.
    """
    before = arena.without(hidden)
    incumbents = rate_incumbents(before.votes, settings)
    battles = sample_battles(arena.pool, incumbents, judge, settings)
    survey = None
    if dry_run:
        for member, duels in incumbents_duels(incumbents, before.pool, judge, refit, settings):
            member.plan(duels, store, account)
    else:
        survey = survey_incumbents(incumbents, before.pool, judge, refit, settings, store, account)
        judge.close()
    return Pack(arena.votes, battles, judge, survey)
