"""The board that a judge's votes alone give. No human score has any part in it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.special import expit

from autoeval.board import fit_board
from autoeval.rating.bradley_terry import NO_CLUSTER, POINTS_PER_LOGIT, Floats
from autoeval.rating.challenger import Challenge, Reading
from autoeval.rating.ratings import Ratings
from autoeval.style import style_gaps
from data_schemas.board import RatingSettings

# No model's name holds a NUL, so these cannot collide with one.
_AS_CHALLENGER = "\0challenger"
_HUB = "\0hub"
_HUB_VOTES = 0.01


@dataclass(frozen=True)
class Opponents:
    """Fixed scores, and the worth of style, that a challenger's votes are read against."""

    scores: dict[str, float]
    ratings: Ratings
    settings: RatingSettings

    def challenge(self, duels: pl.DataFrame, vote: str) -> Challenge | None:
        """Model A's votes in column `vote`; None if it met none of these opponents."""
        duels = duels.filter(pl.col("model_b").is_in(list(self.scores)))
        if duels.is_empty():
            return None
        cluster = duels.select(prompt_of(duels).rank("dense").cast(pl.Int64) - 1).to_series()
        return Challenge(
            self.against(duels),
            duels[vote].to_numpy(),
            duels["count"].cast(pl.Float64).to_numpy(),
            cluster.fill_null(NO_CLUSTER).to_numpy(),
        )

    def against(self, duels: pl.DataFrame) -> Floats:
        scores = np.array([self.scores[model] for model in duels["model_b"].to_list()])
        if not self.settings.style_control:
            return scores
        gaps = style_gaps(duels, self.settings.style_features)
        return np.asarray(scores - POINTS_PER_LOGIT * self.ratings.style_logits(gaps))


@dataclass(frozen=True)
class JudgeBoard:
    """Each incumbent stands on it twice: as a challenger, and as the others' opponent.

    A refitted judge meets a model as a stranger in the first role and knows it in the second. Only
    the first is like a target. For any other judge the two scores are the same.
    """

    opponents: Opponents
    typical_dispersion: float  # of one of this judge's votes

    @classmethod
    def fit(cls, duels: pl.DataFrame, settings: RatingSettings) -> Self:
        """From the judge's `vote` on duels that have the challenger in seat A."""
        challenger = pl.col("model_a") + _AS_CHALLENGER
        votes = duels.select(
            challenger, "model_b", "count", pl.col("^style_[ab]$"), p_a=pl.col("vote")
        )
        models = sorted({*duels["model_a"].unique(), *duels["model_b"].unique()})
        table = pl.concat([votes, _weak_ties(models)], how="diagonal_relaxed")
        if settings.style_control:
            table = table.with_columns(
                pl.col("style_a", "style_b").fill_null(pl.col("style_a").first())
            )
        plain = settings.model_copy(update={"cluster": "none", "ties": "half"})
        ratings = fit_board(table, plain)
        scores = dict(zip(ratings.models, ratings.scores.tolist(), strict=True))
        opponents = Opponents({m: scores[m] for m in duels["model_b"].unique()}, ratings, settings)

        own = np.array([scores[name] for name in votes["model_a"].to_list()])
        expected = expit((own - opponents.against(duels)) / POINTS_PER_LOGIT)
        count, surprise = duels["count"].to_numpy(), duels["vote"].to_numpy() - expected
        return cls(opponents, float(count @ surprise**2 / (count @ (expected * (1 - expected)))))

    def read(self, duels: pl.DataFrame) -> Reading | None:
        """The judge's score of the model in seat A, incumbent or target alike."""
        challenge = self.opponents.challenge(duels, "vote")
        return challenge.reading(self.typical_dispersion) if challenge else None


def prompt_of(battles: pl.DataFrame) -> pl.Expr:
    """What tells that two votes share a prompt; null where nothing does."""
    known = [name for name in ("prompt_key", "prompt_id") if name in battles.columns]
    return pl.coalesce(known) if known else pl.repeat(None, pl.len(), dtype=pl.String)


def _weak_ties(models: list[str]) -> pl.DataFrame:
    """Keep the board connected and finite, even under a judge that is never in doubt."""
    rows = [(model + _AS_CHALLENGER, model, 1.0) for model in models]
    rows += [(model + role, _HUB, _HUB_VOTES) for model in models for role in ("", _AS_CHALLENGER)]
    table = pl.DataFrame(rows, schema=["model_a", "model_b", "count"], orient="row")
    return table.with_columns(p_a=0.5)
