"""How much each vote counts in training."""

from datetime import datetime

import numpy as np
import polars as pl

from autoeval.boards.board import fit_board
from autoeval.errors import InputError
from data_schemas.board import RatingSettings
from data_schemas.tables import VOTES
from data_schemas.training import TrainSettings
from rm_training.dataset import LEARNED


def with_weights(index: pl.DataFrame, settings: TrainSettings) -> pl.DataFrame:
    """Adds `weight`, `offers_tie` and `offers_both_bad`, from the votes that are learned alone."""
    learned = index.filter(LEARNED)
    if not (learned["split"] == "train").any():
        raise InputError(
            f"None of the {index.height} battles is left to train on after reserving "
            f"{settings.reserve:.0%} of the prompts and holding models out. Give more votes, or "
            "reserve fewer."
        )
    emphasis = pl.lit(1.0)
    if settings.source_weights:
        emphasis *= pl.col("source").replace_strict(dict(enumerate(settings.source_weights)))
    if settings.half_life_days:
        emphasis *= _recency(learned, settings.half_life_days)
    if settings.frontier_points:
        emphasis *= 0.5 ** (_points_behind(learned, index) / settings.frontier_points)
    votes = pl.col("count") * LEARNED
    base = votes / votes.sum().over("prompt").clip(1) ** settings.repeat_damping
    # Emphasis says which votes matter; the total is then the number of votes they are worth.
    worth = (base * emphasis).sum() / (base * emphasis**2).sum()
    offers = {
        f"offers_{outcome}": pl.col("source").is_in(
            learned.filter(outcome=outcome)["source"].unique().to_list()
        )
        for outcome in ("tie", "both_bad")
    }
    return index.with_columns(weight=base * emphasis * worth, **offers)


def _recency(learned: pl.DataFrame, half_life_days: float) -> pl.Expr:
    oldest, newest = learned["time"].min(), learned["time"].max()
    if not isinstance(newest, datetime):
        raise InputError(
            "A half-life needs dated votes, and these have none. Add a `timestamp` column, or "
            "leave the half-life out."
        )
    # An undated vote counts as the oldest.
    age = (newest - pl.col("time").fill_null(oldest)).dt.total_seconds().clip(0) / 86400
    return 0.5 ** (age / half_life_days)


def _points_behind(learned: pl.DataFrame, index: pl.DataFrame) -> pl.Series:
    """How far a battle's weaker model is below the best: small if both are strong and close."""
    scores = model_scores(learned)
    if not scores:
        raise InputError(
            "Weighting toward the frontier needs votes that name their models, and these do not. "
            "Add model_a and model_b, or leave it out."
        )
    weaker = np.minimum(*(side.to_numpy() for side in side_scores(index, scores)))
    behind = pl.Series(max(scores.values()) - weaker, nan_to_null=True)
    return behind.fill_null(max(scores.values()) - float(np.median(list(scores.values()))))


def model_scores(index: pl.DataFrame) -> dict[str, float]:
    """The human board of the battles that name their models."""
    named = index.filter(pl.col("model_a") != pl.col("model_b"))
    if named.is_empty():
        return {}
    totals = named.group_by("model_a", "model_b", "outcome", "p_a").agg(pl.col("count").sum())
    board = fit_board(totals.cast(VOTES), RatingSettings())
    return dict(zip(board.models, board.scores.tolist(), strict=True))


def side_scores(index: pl.DataFrame, scores: dict[str, float]) -> pl.DataFrame:
    """The scores of models A and B; null for a model without one."""
    return index.select(
        pl.col("model_a", "model_b")
        .cast(pl.String)
        .replace_strict(scores, default=None, return_dtype=pl.Float64)
    )
