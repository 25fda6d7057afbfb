"""All that placing a target needs to know about the incumbents."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import polars as pl

from autoeval.arena import Arena
from autoeval.battles import both_ways, draw, involves, single_turn, without_text
from autoeval.board import to_votes
from autoeval.errors import InputError
from autoeval.judge_board import JudgeBoard, Opponents
from autoeval.judges.base import Judge, Refit
from autoeval.rating.bradley_terry import Floats
from autoeval.rating.calibration import MIN_INCUMBENTS, Calibration, calibrate, no_judge
from autoeval.rating.ratings import rate
from autoeval.store import Store
from data_schemas.board import RatingSettings
from data_schemas.placement import CalibrationReport, PlacementSettings

_FEWEST_JUDGED = 20  # votes, for an incumbent's judge score to be worth a point on the line


@dataclass(frozen=True)
class Incumbents:
    """The human board before the target's release, centred on 1000."""

    votes: pl.DataFrame
    board: Opponents  # the models with a finite score
    established: list[str]  # those with enough votes to calibrate on

    def human_scores(self, models: list[str]) -> tuple[Floats, Floats]:
        """Their scores and variances."""
        ratings = self.board.ratings
        rows = [ratings.models.index(model) for model in models]
        return ratings.scores[rows], ratings.variances[rows]

    def guess(self) -> Calibration:
        """What can be said of a new model with no judge at all."""
        enough = len(self.established) >= MIN_INCUMBENTS
        return no_judge(*self.human_scores(self.established if enough else list(self.board.scores)))


@dataclass(frozen=True)
class Reference:
    incumbents: Incumbents
    judge_board: JudgeBoard | None  # None when there are too few incumbents to calibrate on
    calibration: Calibration
    report: CalibrationReport
    warnings: list[str]


def rate_incumbents(votes: pl.DataFrame, settings: PlacementSettings) -> Incumbents:
    rating = inner_settings(settings.rating)
    counted = to_votes(votes, rating)
    ratings = rate(counted, rating)
    if not ratings.rated.any():
        raise InputError(
            "No two incumbents have both won and lost against each other, so there is no board to "
            "place a model on. Give more votes."
        )
    rated = np.flatnonzero(ratings.rated)
    scores = {ratings.models[row]: float(ratings.scores[row]) for row in rated}
    enough = counted.per_model() >= settings.min_votes
    established = [ratings.models[row] for row in rated if enough[row]]
    return Incumbents(votes, Opponents(scores, ratings, rating), established)


def inner_settings(settings: RatingSettings) -> RatingSettings:
    """For boards that are never shown: they need no anchor, and no bootstrap's time."""
    return settings.model_copy(update={"anchor": None, "ci": "sandwich"})


def build_reference(
    incumbents: Incumbents,
    arena: Arena,
    judge: Judge,
    refit: Refit | None,
    settings: PlacementSettings,
    store: Store,
) -> Reference:
    """Has the judge place the incumbents as it will the target, and learns from its errors."""
    if len(incumbents.established) < MIN_INCUMBENTS:
        return _uncalibrated(
            incumbents,
            f"only {len(incumbents.established)} incumbents have {settings.min_votes} votes",
        )
    duels, known = _judge_incumbents(incumbents, arena.pool, judge, refit, settings, store)
    judged = {model: own for (model,), own in duels.partition_by("model_a", as_dict=True).items()}
    points = [
        model
        for model in incumbents.established
        if model in judged and judged[model]["count"].sum() >= _FEWEST_JUDGED
    ]
    if len(points) < MIN_INCUMBENTS:
        return _uncalibrated(
            incumbents,
            f"only {len(points)} incumbents have {_FEWEST_JUDGED} or more single-turn battles that "
            "the judge can vote on and was not trained on",
        )
    strangers = [model for model in points if model not in known]
    verified = len(strangers) >= MIN_INCUMBENTS
    points = strangers if verified else points

    board = JudgeBoard.fit(duels, incumbents.board.settings)
    readings = [reading for model in points if (reading := board.read(judged[model]))]
    calibration = calibrate(
        np.array([reading.score for reading in readings]),
        np.array([reading.variance for reading in readings]),
        *incumbents.human_scores(points),
    )
    warnings = []
    if not verified:
        warnings.append(
            "The incumbents were seen in the judge's training, so the interval is unverified and "
            f"probably too narrow. Train it with {MIN_INCUMBENTS} or more models held out."
        )
    if not calibration.skilled:
        warnings.append(
            "The judge has shown no clear skill at ranking the incumbents, so the score leans on "
            "their mean and the interval is about as wide as with no judge."
        )
    return Reference(
        incumbents, board, calibration, _report(calibration, points, verified), warnings
    )


def _judge_incumbents(
    incumbents: Incumbents,
    pool: pl.DataFrame,
    judge: Judge,
    refit: Refit | None,
    settings: PlacementSettings,
    store: Store,
) -> tuple[pl.DataFrame, set[str]]:
    """Votes on each incumbent's duels, and the incumbents that their judge had been trained on."""
    rated = list(incumbents.board.scores)
    pool = single_turn(pool).filter(pl.all_horizontal(pl.col("model_a", "model_b").is_in(rated)))
    panels: dict[Judge, list[str]] = defaultdict(list)
    for model in rated:
        stranger = refit(frozenset([model])) if refit and model in judge.exposure.models else None
        panels[stranger or judge].append(model)

    voted, known = [], set[str]()
    for member, models in panels.items():
        battles = member.exposure.unseen(pool.filter(involves(models)))
        duels = both_ways(battles).filter(pl.col("model_a").is_in(models))
        if member.costly and duels.height:
            size, seed = settings.calibration_samples, settings.seed
            duels = pl.concat(
                draw(own, size, "calibration", seed) for own in duels.partition_by("model_a")
            )
        voted.append(without_text(member.vote(duels, store)).drop_nulls("vote"))
        known |= member.exposure.models.intersection(models)
    return pl.concat(voted), known


def _uncalibrated(incumbents: Incumbents, reason: str) -> Reference:
    warning = (
        f"The judge cannot be calibrated: {reason}, and it takes {MIN_INCUMBENTS}. The score is "
        "the incumbents' mean and the interval about their spread, as with no judge. The recipe's "
        "score (`arena`) is the judge's unchecked estimate."
    )
    guess = incumbents.guess()
    return Reference(incumbents, None, guess, _report(guess, [], verified=False), [warning])


def _report(calibration: Calibration, incumbents: list[str], verified: bool) -> CalibrationReport:
    return CalibrationReport(
        incumbents=incumbents,
        skilled=calibration.skilled,
        verified=verified,
        slope=calibration.slope,
        correlation=calibration.correlation,
        residual_sd=calibration.residual_variance**0.5,
    )
