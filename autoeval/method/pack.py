"""A reference pack: all that `rank` needs besides the target. It builds one in passing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from autoeval.boards.families import Families
from autoeval.boards.incumbents import Incumbents, rate_incumbents
from autoeval.boards.signal_files import SignalFiles
from autoeval.boards.stand_in import Scores, shown_board
from autoeval.data.battles import has_text, involves
from autoeval.judges.base import Judge, Refittable, TrainingData
from autoeval.method.arena import Arena
from autoeval.method.calibrate import Evidence, Reference, SurveyedJudge, build_reference
from autoeval.method.judge_scores import judge_incumbents, try_judges
from autoeval.method.peers import Peers
from autoeval.method.run import Run
from autoeval.method.sample import eligible_battles
from autoeval.rating.ratings import Ratings
from data_schemas.pack import Survey
from data_schemas.placement import PackSettings


@dataclass(frozen=True)
class Pack:
    votes: pl.DataFrame  # every human vote, without text
    battles: pl.DataFrame  # in the order in which targets get them, the opponent in seat B
    judge: Judge
    judge_scores: Survey | None
    settings: PackSettings
    families: Families
    prompts: pl.Series  # the keys of all that the arena has, whether or not a target gets them
    evidence: Evidence
    published: Scores | None = None  # the board that the votes stand in for, if there are none
    rated: Incumbents | None = None  # from some of the votes, if they were rated in its making

    @property
    def judges(self) -> list[Judge]:
        return [self.judge, *(judge for judge, _ in self.evidence.judges)]

    @cached_property
    def board(self) -> Ratings:
        """Of all the human votes. Placements are shown on its scale."""
        rating = self.settings.rating.model_copy(update={"ci": "sandwich"})
        is_plain = not (rating.anchor or self.published)
        if is_plain and self.rated and self.rated.votes.equals(self.votes):
            return self.rated.ratings
        return shown_board(self.votes, rating, self.published)

    def reference_for(self, *targets: str) -> Reference:
        """As it stood before the targets had any vote."""
        votes = self.votes.filter(~involves(targets))
        incumbents, name = self.rated, self.judge.name
        if incumbents is None or not incumbents.votes.equals(votes):
            incumbents = rate_incumbents(votes, self.settings)
        return build_reference(incumbents, self.judge_scores, self.families, self.evidence, name)

    def early_votes(self, target: str, reference: Reference) -> pl.DataFrame:
        """The target's human votes. If they trained the judge, they must not count twice."""
        votes = reference.incumbents.votes_against(self.votes, target)
        fused = votes["count"].sum() < self.settings.enough_votes
        return votes.clear() if self.published or (fused and self.trained_on(target)) else votes

    def trained_on(self, model: str) -> bool:
        return any(model in judge.training_data.models for judge in self.judges)


class Lineup(NamedTuple):
    """What is known of a pack before any judge is trained or asked."""

    before: Arena  # without the targets
    incumbents: Incumbents
    battles: pl.DataFrame


def line_up(
    arena: Arena, hidden: frozenset[str], barred: TrainingData, settings: PackSettings
) -> Lineup:
    """Orders the battles. A `hidden` model is a target, and not an incumbent.

    No target gets a `barred` prompt. Those that this judge has seen would not do: it saw none of
    the target's own voted prompts, which would then fill the sample.
    """
    before = arena.without(hidden)
    incumbents = rate_incumbents(before.votes, settings)
    battles = eligible_battles(
        arena.pool, incumbents, barred, multi_turn=settings.multi_turn, seed=settings.seed
    )
    return Lineup(before, incumbents, battles)


def build_pack(
    arena: Arena,
    lineup: Lineup,
    judges: Sequence[Refittable],
    families: Families,
    files: SignalFiles,
    settings: PackSettings,
    run: Run,
) -> Pack:
    """Judges the incumbents."""
    before, incumbents, battles = lineup
    try_judges(incumbents, before.pool, judges, settings, run)
    surveyed = []
    for judge, refit in judges:
        survey = judge_incumbents(
            incumbents,
            before.pool,
            judge,
            refit,
            run,
            samples=settings.calibration_samples,
            seed=settings.seed,
            controls=True,
        )
        surveyed.append(SurveyedJudge(judge, survey))
        judge.close()
    peers = None if run.dry_run else Peers.of(before.pool, battles["prompt_key"], run.store)
    keys = (table["prompt_key"] for table in (arena.votes, arena.pool) if has_text(table))
    prompts = pl.concat(keys).drop_nulls().unique()
    evidence = Evidence(surveyed[1:], peers, files, settings.resemblance)
    return Pack(
        arena.votes,
        battles,
        *surveyed[0],
        settings,
        families,
        prompts,
        evidence,
        arena.published,
        incumbents,
    )
