"""Placing one model from a judge's votes on it. `rank` and `backtest` both come here."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from autoeval.battles import swap_seats, without_text
from autoeval.board import fit_board
from autoeval.errors import RunError
from autoeval.judge_board import prompt_of
from autoeval.rating.calibration import Estimate
from autoeval.rating.challenger import Reading
from autoeval.rating.fusion import fuse
from autoeval.rating.ratings import Ratings
from autoeval.reference import Incumbents, Reference
from data_schemas.board import Interval
from data_schemas.placement import PlacementSettings
from data_schemas.tables import OUTCOME


@dataclass(frozen=True)
class Placement:
    """Scores on the scale of the board that `place` was given."""

    headline: Interval
    source: Literal["autoeval", "mixed", "human"]
    calibrated: Interval  # the headline before any human vote
    arena: Interval
    no_judge: Interval
    human_only: Interval | None
    warnings: list[str]


def place(
    reference: Reference,
    judged: pl.DataFrame,
    early_votes: pl.DataFrame,
    scale: Ratings,
    settings: PlacementSettings,
) -> Placement:
    """The target's score, by the published recipe and calibrated.

    Args:
        reference: The incumbents, rated without the target.
        judged: The target's duels, with the target in seat A and the judge's `vote`.
        early_votes: Any human votes on it, seated the same way.
        scale: The board to show it on, aligned with the reference on the incumbents' mean.
    """
    incumbents = reference.incumbents
    name = judged["model_a"][0]
    soft_votes = judged.with_columns(p_a="vote", outcome=pl.lit("soft", OUTCOME))
    arena = _joint_fit(incumbents, soft_votes, settings)

    reading = reference.judge_board.read(judged) if reference.judge_board else None
    if reference.judge_board and not reading:
        raise RunError(
            f"None of the opponents of {name} has a battle that the judge could be calibrated on. "
            "Sample more battles."
        )
    estimate = (
        reference.calibration.predict(*reading[:2]) if reading else incumbents.guess().predict()
    )
    if not reference.calibration.skilled:
        # An unproven judge cannot move the score far, but neither can it be ruled out.
        for bound in (arena.low, arena.score, arena.high):
            estimate = estimate if bound is None else estimate.reaching(bound)

    headline = calibrated = _interval(estimate)
    source: Literal["autoeval", "mixed", "human"] = "autoeval"
    human_only = None
    if settings.rating.ties == "drop":
        early_votes = early_votes.filter(~pl.col("outcome").is_in(["tie", "both_bad"]))
    if challenge := incumbents.board.challenge(early_votes, "p_a"):
        human_only = _joint_fit(incumbents, early_votes, settings)
        if challenge.count.sum() >= settings.enough_votes:
            headline, source = human_only, "human"
        else:
            score, low, high = fuse(estimate, challenge, settings.enough_votes)
            headline, source = Interval(score=score, low=low, high=high), "mixed"

    shift = -_offset(incumbents, scale)
    return Placement(
        headline=_shifted(headline, shift),
        source=source,
        calibrated=_shifted(calibrated, shift),
        arena=_shifted(arena, shift),
        no_judge=_shifted(_interval(incumbents.guess().predict()), shift),
        human_only=human_only and _shifted(human_only, shift),
        warnings=_warnings(name, reading, reference) if reading and source != "human" else [],
    )


def interval_of(ratings: Ratings, model: str) -> Interval:
    row = ratings.models.index(model)
    low, high = (b if np.isfinite(b) else None for b in (ratings.low[row], ratings.high[row]))
    return Interval(score=ratings.scores[row], low=low, high=high)


def _joint_fit(
    incumbents: Incumbents, duels: pl.DataFrame, settings: PlacementSettings
) -> Interval:
    """One Bradley-Terry fit of the target's votes with everyone else's human votes."""
    own_id = pl.col("prompt_id") if "prompt_id" in duels.columns else None
    duels = without_text(duels).with_columns(prompt_id=pl.coalesce(own_id, prompt_of(duels)))
    # In seat B, as in the recipe: Arena's own style control is not blind to seats.
    votes = pl.concat([incumbents.votes, swap_seats(duels)], how="diagonal_relaxed")
    joint = fit_board(votes, settings.rating.model_copy(update={"anchor": None}))
    return _shifted(interval_of(joint, duels["model_a"][0]), _offset(incumbents, joint))


def _offset(incumbents: Incumbents, board: Ratings) -> float:
    """What to add to a board's scores so that the incumbents' mean is the same on both."""
    own = incumbents.board.scores
    scores = zip(board.models, board.scores, strict=True)
    return float(np.mean([own[model] - score for model, score in scores if model in own]))


def _interval(estimate: Estimate) -> Interval:
    centre, reach = estimate.centre, estimate.half_width
    return Interval(score=centre, low=centre - reach, high=centre + reach)


def _shifted(interval: Interval, points: float) -> Interval:
    low, high = (
        None if bound is None else bound + points for bound in (interval.low, interval.high)
    )
    return Interval(score=interval.score + points, low=low, high=high)


def _warnings(name: str, reading: Reading, reference: Reference) -> list[str]:
    warnings = []
    if reading.saturated:
        warnings.append(
            f"The judge gave {name} all of its votes or none, so they do not say how far from the "
            "incumbents it is."
        )
    lowest, highest = reference.calibration.judge_range or (-np.inf, np.inf)
    if not lowest <= reading.score <= highest:
        side = "above" if reading.score > highest else "below"
        warnings.append(
            f"The judge puts {name} {side} every incumbent. Outside their range the score is an "
            "extrapolation, and the interval may hold less than 95 times in 100."
        )
    return warnings
