"""The board that a judge's votes alone give. No human score has any part in it."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from scipy.special import expit

from autoeval.boards.board import fit_board
from autoeval.data.battles import models_in
from autoeval.data.style import style_gaps
from autoeval.rating import POINTS_PER_LOGIT, Floats
from autoeval.rating.bradley_terry import NO_CLUSTER
from autoeval.rating.ratings import Ratings
from autoeval.rating.target_votes import TargetVotes
from data_schemas.board import RatingSettings
from data_schemas.pack import Opponents

# No model's name holds a NUL, so these cannot collide with one.
_AS_TARGET = "\0target"
_HUB = "\0hub"
_HUB_VOTES = 0.01


def fit_judge_board(battles: pl.DataFrame, settings: RatingSettings) -> tuple[Opponents, float]:
    """The opponents' scores, and the typical dispersion of a vote, from the judge's `vote`s.

    Each incumbent stands on this board twice: as a target in seat A, and as the others'
    opponent. A refitted judge has it held out in the first role and knows it in the second.
    For any other judge the two scores are the same.
    """
    as_target = pl.col("model_a") + _AS_TARGET
    votes = battles.select(
        as_target, "model_b", "count", pl.col("^style_[ab]$"), p_a=pl.col("vote")
    )
    models = sorted(models_in(battles))
    table = pl.concat([votes, _weak_ties(models)], how="diagonal_relaxed")
    if settings.style_control:
        table = table.with_columns(
            pl.col("style_a", "style_b").fill_null(pl.col("style_a").first())
        )
    ratings = fit_board(table, settings.model_copy(update={"cluster": "none", "ties": "half"}))
    opponents = opponents_of(ratings, battles["model_b"].unique().sort(), settings)

    own = votes["model_a"].replace_strict(ratings.models, ratings.scores).to_numpy()
    expected = expit((own - _against(opponents, battles)) / POINTS_PER_LOGIT)
    count, surprise = battles["count"].to_numpy(), battles["vote"].to_numpy() - expected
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


def target_votes(opponents: Opponents, battles: pl.DataFrame, vote: str) -> TargetVotes | None:
    """Model A's votes in column `vote`; None if it met none of these opponents."""
    return next(iter(votes_of_each(opponents, battles, vote).values()), None)


def votes_of_each(opponents: Opponents, battles: pl.DataFrame, vote: str) -> dict[str, TargetVotes]:
    """As `target_votes`, for each model in seat A."""
    if (battles := meeting(opponents, battles)).is_empty():
        return {}
    cluster = prompt_of(battles).rank("dense").over("model_a").cast(pl.Int64) - 1
    table = battles.select(
        "model_a",
        against=pl.Series(_against(opponents, battles)),
        p_win=vote,
        count=pl.col("count").cast(pl.Float64),
        cluster=cluster.fill_null(NO_CLUSTER),
    )
    each = table.partition_by("model_a", as_dict=True, include_key=False)
    return {model: TargetVotes(*map(pl.Series.to_numpy, own)) for (model,), own in each.items()}


def meeting(opponents: Opponents, battles: pl.DataFrame) -> pl.DataFrame:
    met = battles["model_b"].is_in(list(opponents.scores))
    return battles if met.all(ignore_nulls=False) else battles.filter(met)


def prompt_of(battles: pl.DataFrame) -> pl.Expr:
    """What tells that two votes share a prompt; null where nothing does."""
    known = [
        name for name in ("prompt_key", "prompt_id", "prompt_label") if name in battles.columns
    ]
    return pl.coalesce(known) if known else pl.repeat(None, pl.len(), dtype=pl.String)


def _against(opponents: Opponents, battles: pl.DataFrame) -> Floats:
    """Each opponent's score, less what style gives the target."""
    met = battles["model_b"].cast(pl.String)
    scores = met.replace_strict(opponents.scores, return_dtype=pl.Float64).to_numpy(writable=True)
    if worth := opponents.style_worth:
        scores -= opponents.style_base + style_gaps(battles, list(worth)) @ list(worth.values())
    return scores


def _weak_ties(models: list[str]) -> pl.DataFrame:
    """Keep the board connected and finite, even under a judge that is never in doubt."""
    rows = [(model + _AS_TARGET, model, 1.0) for model in models]
    rows += [(model + role, _HUB, _HUB_VOTES) for model in models for role in ("", _AS_TARGET)]
    table = pl.DataFrame(rows, schema=["model_a", "model_b", "count"], orient="row")
    return table.with_columns(p_a=0.5)
