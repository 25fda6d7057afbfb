"""The board that a judge's votes alone give. No human score has any part in it."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from scipy.special import expit

from autoeval.boards.board import fit_board
from autoeval.data.battles import models_in
from autoeval.data.style import style_gaps
from autoeval.rating.bradley_terry import NO_CLUSTER, POINTS_PER_LOGIT, Floats
from autoeval.rating.ratings import Ratings
from autoeval.rating.target_votes import TargetVotes
from data_schemas.board import RatingSettings
from data_schemas.pack import Opponents

# No model's name holds a NUL, so these cannot collide with one.
_AS_CHALLENGER = "\0challenger"
_HUB = "\0hub"
_HUB_VOTES = 0.01


def fit_judge_board(duels: pl.DataFrame, settings: RatingSettings) -> tuple[Opponents, float]:
    """The opponents' scores, and the typical dispersion of a vote, from the judge's `vote`s.

    Each incumbent stands on this board twice: as the challenger in seat A, and as the others'
    opponent. A refitted judge meets it as a stranger in the first role and knows it in the second.
    Only the first is like a target. For any other judge the two scores are the same.
    """
    challenger = pl.col("model_a") + _AS_CHALLENGER
    votes = duels.select(challenger, "model_b", "count", pl.col("^style_[ab]$"), p_a=pl.col("vote"))
    models = sorted(models_in(duels))
    table = pl.concat([votes, _weak_ties(models)], how="diagonal_relaxed")
    if settings.style_control:
        table = table.with_columns(
            pl.col("style_a", "style_b").fill_null(pl.col("style_a").first())
        )
    ratings = fit_board(table, settings.model_copy(update={"cluster": "none", "ties": "half"}))
    opponents = opponents_of(ratings, duels["model_b"].unique().sort(), settings)

    own = votes["model_a"].replace_strict(ratings.models, ratings.scores).to_numpy()
    expected = expit((own - _against(opponents, duels)) / POINTS_PER_LOGIT)
    count, surprise = duels["count"].to_numpy(), duels["vote"].to_numpy() - expected
    return opponents, float(count @ surprise**2 / (count @ (expected * (1 - expected))))


def opponents_of(ratings: Ratings, models: Iterable[str], settings: RatingSettings) -> Opponents:
    scores = dict(zip(ratings.models, ratings.scores.tolist(), strict=True))
    features = settings.style_features if settings.style_control else ()
    gaps = np.eye(len(features) + 1, len(features), k=-1)  # none, then one unit of each
    base, *with_each = (POINTS_PER_LOGIT * ratings.style_logits(gaps)).tolist()
    return Opponents(
        scores={model: scores[model] for model in models},
        style_worth={name: points - base for name, points in zip(features, with_each, strict=True)},
        style_base=base,
    )


def target_votes(opponents: Opponents, duels: pl.DataFrame, vote: str) -> TargetVotes | None:
    """Model A's votes in column `vote`; None if it met none of these opponents."""
    duels = meeting(opponents, duels)
    if duels.is_empty():
        return None
    cluster = duels.select(prompt_of(duels).rank("dense").cast(pl.Int64) - 1).to_series()
    return TargetVotes(
        _against(opponents, duels),
        duels[vote].to_numpy(),
        duels["count"].cast(pl.Float64).to_numpy(),
        cluster.fill_null(NO_CLUSTER).to_numpy(),
    )


def meeting(opponents: Opponents, duels: pl.DataFrame) -> pl.DataFrame:
    return duels.filter(pl.col("model_b").is_in(list(opponents.scores)))


def prompt_of(battles: pl.DataFrame) -> pl.Expr:
    """What tells that two votes share a prompt; null where nothing does."""
    known = [name for name in ("prompt_key", "prompt_id") if name in battles.columns]
    return pl.coalesce(known) if known else pl.repeat(None, pl.len(), dtype=pl.String)


def _against(opponents: Opponents, duels: pl.DataFrame) -> Floats:
    """Each opponent's score, less what style gives the challenger."""
    scores = np.array([opponents.scores[model] for model in duels["model_b"].to_list()])
    if worth := opponents.style_worth:
        scores -= opponents.style_base + style_gaps(duels, list(worth)) @ list(worth.values())
    return scores


def _weak_ties(models: list[str]) -> pl.DataFrame:
    """Keep the board connected and finite, even under a judge that is never in doubt."""
    rows = [(model + _AS_CHALLENGER, model, 1.0) for model in models]
    rows += [(model + role, _HUB, _HUB_VOTES) for model in models for role in ("", _AS_CHALLENGER)]
    table = pl.DataFrame(rows, schema=["model_a", "model_b", "count"], orient="row")
    return table.with_columns(p_a=0.5)
