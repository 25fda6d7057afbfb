"""Battles without a vote. The target's own failures are losses, and the rest could be anything.

Both are allowed for on the human scale, after the calibration: a voter's verdict on a blank answer
does not depend on the judge.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit

from autoeval.boards.incumbents import Incumbents
from autoeval.boards.judge_board import meeting
from autoeval.rating import POINTS_PER_LOGIT, REACH
from autoeval.rating.line import Estimate

IS_OWN_FAILURE = pl.col("status").is_in(["empty", "unfinished_reasoning"])
IS_KNOWN = (pl.col("status") == "ok") | IS_OWN_FAILURE  # what the model did with the prompt

# A file may answer a small part of a large arena, and the worst case would then say nothing.
_MOST_SKIPPED = 0.1


@dataclass(frozen=True)
class Losses:
    failed: pl.DataFrame  # the battles that the target lost by giving no answer, with a vote of 0
    unknown: float  # the share of all battles that a server, a file or the judge failed to supply

    @classmethod
    def among(cls, answers: pl.DataFrame, votes: pl.DataFrame, skipped: float = 0.0) -> Self:
        """`skipped` is the share of the prompts that a file has no row for."""
        failed = answers.filter(IS_OWN_FAILURE) if "status" in answers.columns else answers.clear()
        battles, voted = (int(one["count"].sum()) for one in (answers, votes.drop_nulls("vote")))
        unvoted = 1 - (voted + failed.height) / battles
        unknown = unvoted + (1 - unvoted) * min(skipped, _MOST_SKIPPED)
        return cls(failed.with_columns(vote=0.0), unknown)

    def and_unknown(self, share: float) -> Self:
        """With that share of the other battles unknown too."""
        return replace(self, unknown=self.unknown + (1 - self.unknown) * share)

    def applied(self, estimate: Estimate, votes: pl.DataFrame, incumbents: Incumbents) -> Estimate:
        """From the score of its judged answers to that of the model.

        If those win a share w of their battles, and a share f failed, it wins (1 - f) w. The
        bounds then move as far as if every unknown battle were lost, or won.
        """
        if not (self.failed.height or self.unknown):
            return estimate
        met = meeting(incumbents.board, votes)["model_b"].replace_strict(incumbents.board.scores)
        against, centre = met.to_numpy(), estimate.centre

        def win_rate(score: float) -> float:
            return float(expit((score - against) / POINTS_PER_LOGIT).mean())

        def score_at(rate: float) -> float:
            return brentq(lambda score: win_rate(score) - rate, centre - REACH, centre + REACH)

        failed, judged = self.failed.height, float(votes["count"].sum())
        rate = win_rate(centre) * judged / (judged + failed)
        moved, known = score_at(rate), rate * (1 - self.unknown)
        by_prompt = self.failed["prompt_key"].unique_counts().to_numpy() if failed else np.zeros(0)
        noise = (
            POINTS_PER_LOGIT**2
            * float(by_prompt @ by_prompt)
            / (judged * (judged + failed) * (1 - rate) ** 2)
        )
        return estimate._replace(
            centre=moved,
            scale=float(np.sqrt(estimate.scale**2 + noise)),
            sampling_variance=estimate.sampling_variance + noise,
            avoidable_variance=estimate.avoidable_variance + noise,
            below=estimate.below + moved - score_at(known),
            above=estimate.above + score_at(known + self.unknown) - moved,
        )
