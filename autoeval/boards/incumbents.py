"""The human board as it stood before the target's release."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from autoeval.boards.board import to_votes
from autoeval.boards.judge_board import meeting, opponents_of
from autoeval.data.battles import facing
from autoeval.errors import InputError
from autoeval.rating import Floats
from autoeval.rating.line import AMPLE_VOTES
from autoeval.rating.ratings import Ratings, rate
from data_schemas.board import RatingSettings
from data_schemas.pack import Opponents
from data_schemas.placement import PlacementSettings

_STEADY_VOTES = 50


@dataclass(frozen=True)
class Incumbents:
    """Their scores are centred on 1000."""

    votes: pl.DataFrame
    ratings: Ratings
    board: Opponents  # the models with a finite score
    votes_of: dict[str, float]
    counted: list[str]  # those to calibrate on
    well_known: float  # the variance of a score up to which they have the full weight
    established: list[str]  # those of them whose score can serve as a truth
    rating: RatingSettings  # as the user gave them
    min_votes: int  # as the user gave them; 0 for none
    enough_votes: int  # at which a target's human score replaces its estimate

    def human_scores(self, models: list[str]) -> tuple[Floats, Floats]:
        """Their scores and variances."""
        row_of = {model: row for row, model in enumerate(self.ratings.models)}
        rows = [row_of[model] for model in models]
        return self.ratings.scores[rows], self.ratings.variances[rows]

    def steady(self) -> list[str]:
        """Those that boards are aligned on. One with a handful of votes would shift them all."""
        models = list(self.board.scores)
        return [model for model in models if self.votes_of[model] >= _STEADY_VOTES] or models

    def votes_against(self, votes: pl.DataFrame, model: str) -> pl.DataFrame:
        """The human votes on a newcomer that count toward its score, with it in seat A."""
        dropped = ["tie", "both_bad"] if self.rating.ties == "drop" else []
        return meeting(self.board, facing(votes, model)).filter(~pl.col("outcome").is_in(dropped))


def rate_incumbents(votes: pl.DataFrame, settings: PlacementSettings) -> Incumbents:
    rating = inner_settings(settings.rating)
    counted = to_votes(votes, rating)
    ratings = rate(counted, rating)
    if not ratings.rated.any():
        raise InputError(
            "No two incumbents have both won and lost against each other, so there is no board to "
            "place a model on. Give more votes."
        )
    names, each = np.array(ratings.models, object), counted.per_model()
    ample, well_known = float(settings.min_votes), np.inf
    if not settings.min_votes:  # a small arena is measured by its own standards
        ample = min(AMPLE_VOTES, float(np.median(each[ratings.rated])) / 4)
        well_known = float(np.median(ratings.variances[ratings.rated]))
    board = opponents_of(ratings, names[ratings.rated], rating)
    return Incumbents(
        votes,
        ratings,
        board,
        dict(zip(ratings.models, each, strict=True)),
        names[ratings.rated & (each >= settings.min_votes)].tolist(),
        well_known,
        names[ratings.rated & (each >= ample)].tolist(),
        settings.rating,
        settings.min_votes,
        settings.enough_votes,
    )


def inner_settings(settings: RatingSettings) -> RatingSettings:
    """For boards that are never shown: they need no anchor, and no bootstrap's time."""
    return settings.model_copy(update={"anchor": None, "ci": "sandwich"})
