"""A reference pack: all that `rank` needs besides the target. It builds one in passing."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from autoeval.boards.board import fit_board
from autoeval.boards.families import Families
from autoeval.boards.incumbents import rate_incumbents
from autoeval.data.battles import has_text, involves
from autoeval.judges.base import Judge, Refit, TrainingData
from autoeval.method.arena import Arena
from autoeval.method.calibrate import Reference, build_reference
from autoeval.method.judge_scores import judge_incumbents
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

    @cached_property
    def board(self) -> Ratings:
        """Of all the human votes. Placements are shown on its scale."""
        return fit_board(self.votes, self.settings.rating.model_copy(update={"ci": "sandwich"}))

    def reference_for(self, target: str | None) -> Reference:
        """As it stood before the target had any vote."""
        votes = self.votes.filter(~involves([target] if target else []))
        return build_reference(
            rate_incumbents(votes, self.settings), self.judge_scores, self.families
        )

    def early_votes(self, target: str, reference: Reference) -> pl.DataFrame:
        """The target's human votes. If they trained the judge, they must not count twice."""
        votes = reference.incumbents.votes_against(self.votes, target)
        fused = votes["count"].sum() < self.settings.enough_votes
        return votes.clear() if fused and target in self.judge.training_data.models else votes


def build_pack(
    arena: Arena,
    hidden: frozenset[str],
    judge: Judge,
    refit: Refit | None,
    barred: TrainingData,
    families: Families,
    settings: PackSettings,
    run: Run,
) -> Pack:
    """Orders the battles and judges the incumbents. A `hidden` model is a target, and not one.

    No target gets a `barred` prompt. Those that this judge has seen would not do: it saw none of
    the target's own voted prompts, which would then fill the sample.
    """
    before = arena.without(hidden)
    incumbents = rate_incumbents(before.votes, settings)
    battles = eligible_battles(
        arena.pool, incumbents, barred, multi_turn=settings.multi_turn, seed=settings.seed
    )
    judge_scores = judge_incumbents(
        incumbents,
        before.pool,
        judge,
        refit,
        run,
        samples=settings.calibration_samples,
        seed=settings.seed,
        controls=True,
    )
    judge.close()
    keys = (table["prompt_key"] for table in (arena.votes, arena.pool) if has_text(table))
    prompts = pl.concat(keys).drop_nulls().unique()
    return Pack(arena.votes, battles, judge, judge_scores, settings, families, prompts)
