"""Placing one model from a judge's votes on it. `rank` and `backtest` both come here."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from autoeval.boards.board import as_arrays, fit_board, interval_of, shifted
from autoeval.boards.incumbents import Incumbents
from autoeval.boards.judge_board import meeting, prompt_of, target_votes
from autoeval.data.battles import facing, swap_seats, without_text
from autoeval.errors import NoScore
from autoeval.method.calibrate import Reference, held_out_estimates
from autoeval.rating.calibrator import Calibration, Estimate
from autoeval.rating.fusion import fuse
from autoeval.rating.ratings import Ratings
from autoeval.rating.target_votes import ScoreEstimate
from autoeval.rating.track_record import corrected
from data_schemas.board import Interval
from data_schemas.nightly import Correction
from data_schemas.pack import Survey
from data_schemas.placement import CheckedEstimate, PlacementSettings
from data_schemas.tables import OUTCOME


@dataclass(frozen=True)
class Placement:
    """Scores on the scale of the board that `place` was given."""

    headline: Interval
    source: Literal["autoeval", "mixed", "human"]
    calibrated: Interval  # the headline before any human vote
    uncorrected: Interval  # and before any correction
    arena: Interval
    no_judge: Interval
    human_only: Interval | None
    # What comparing two placements takes.
    line: Calibration
    judge_score: float
    estimate: Estimate
    luck: dict[str, float]  # by prompt: how much better its votes were than its score foretells
    warnings: list[str]


def place(
    reference: Reference,
    judged: pl.DataFrame,
    early_votes: pl.DataFrame,
    scale: Ratings,
    settings: PlacementSettings,
    correction: Correction | None = None,
) -> Placement:
    """The target's score, by the published recipe and calibrated.

    Args:
        reference: The incumbents, rated without the target.
        judged: The target's duels, with the target in seat A and the judge's `vote`.
        early_votes: Any of its `usable_votes`.
        scale: The board to show it on, aligned with the reference on the incumbents' mean.
        correction: What earlier day-one estimates have shown about the calibration.
    """
    incumbents = reference.incumbents
    name = judged["model_a"][0]
    soft_votes = judged.with_columns(p_a="vote", outcome=pl.lit("soft", OUTCOME))
    arena = _joint_fit(incumbents, soft_votes, settings)

    reading, luck = _read(reference.survey, judged) if reference.survey else (None, {})
    estimate = reference.calibration.predict(
        *((reading.score, reading.variance, reading.prompts) if reading else ())
    )
    warnings = _warnings(name, reading, reference) if reading else []
    if not reference.calibration.skilled and (warnings or not reading):
        # An untested judge cannot move the score far, but neither can it be ruled out.
        _, (low,), (high,) = as_arrays([arena])
        leeway = min(estimate.half_width, (high - low) / 2)
        widened = estimate.widened(abs(arena.score - estimate.centre) + leeway)
        if widened != estimate:
            warnings.append(f"The interval of {name} was widened to hold the recipe's score.")
        estimate = widened
    uncorrected = _interval(estimate)
    if correction and reference.calibration.slope:
        estimate = corrected(estimate, correction)

    headline = calibrated = _interval(estimate)
    source: Literal["autoeval", "mixed", "human"] = "autoeval"
    human_only = None
    if challenge := target_votes(incumbents.board, early_votes, "p_a"):
        human_only = _joint_fit(incumbents, early_votes, settings)
        if challenge.count.sum() >= settings.enough_votes:
            headline, source = human_only, "human"
        else:
            score, low, high = fuse(
                estimate,
                challenge,
                settings.enough_votes,
                _opponents_variance(incumbents, early_votes),
            )
            headline, source = Interval(score=score, low=low, high=high), "mixed"

    shift = -_offset(incumbents, scale)
    return Placement(
        headline=shifted(headline, shift),
        source=source,
        calibrated=shifted(calibrated, shift),
        uncorrected=shifted(uncorrected, shift),
        arena=shifted(arena, shift),
        no_judge=shifted(_interval(incumbents.guess().predict()), shift),
        human_only=human_only and shifted(human_only, shift),
        line=reference.calibration,
        judge_score=reading.score if reading else 0.0,
        estimate=estimate,
        luck=luck,
        warnings=[] if source == "human" else warnings,
    )


def checked_estimates(reference: Reference, scale: Ratings) -> list[CheckedEstimate]:
    """How the calibration does on each incumbent that it is not told about."""
    shift = -_offset(reference.incumbents, scale)
    return [
        CheckedEstimate(
            model=model,
            estimate=shifted(_interval(estimate), shift),
            live=interval_of(scale, model),
        )
        for model, estimate in held_out_estimates(reference).items()
    ]


def usable_votes(
    votes: pl.DataFrame, model: str, incumbents: Incumbents, settings: PlacementSettings
) -> pl.DataFrame:
    """The human votes on a model that count toward its score, with it in seat A."""
    own = meeting(incumbents.board, facing(votes, model))
    dropped = ["tie", "both_bad"] if settings.rating.ties == "drop" else []
    return own.filter(~pl.col("outcome").is_in(dropped))


def _read(survey: Survey, judged: pl.DataFrame) -> tuple[ScoreEstimate, dict[str, float]]:
    """The target's score on the judge's board, and its luck by prompt."""
    duels = meeting(survey.opponents, judged)
    if (challenge := target_votes(survey.opponents, duels, "vote")) is None:
        raise NoScore(
            f"None of the opponents of {judged['model_a'][0]} has a battle that the judge could be "
            "calibrated on. Sample more battles."
        )
    reading = challenge.reading(survey.typical_dispersion)
    luck = duels.select(prompt=prompt_of(duels), luck=challenge.residuals(reading.score))
    return reading, dict(luck.drop_nulls().group_by("prompt").sum().sort("prompt").iter_rows())


def _joint_fit(
    incumbents: Incumbents, duels: pl.DataFrame, settings: PlacementSettings
) -> Interval:
    """One Bradley-Terry fit of the target's votes with everyone else's human votes."""
    own_id = pl.col("prompt_id") if "prompt_id" in duels.columns else None
    duels = without_text(duels).with_columns(prompt_id=pl.coalesce(own_id, prompt_of(duels)))
    # In seat B, as in the recipe: Arena's own style control is not blind to seats.
    votes = pl.concat([incumbents.votes, swap_seats(duels)], how="diagonal_relaxed")
    joint = fit_board(votes, settings.rating.model_copy(update={"anchor": None}))
    return shifted(interval_of(joint, duels["model_a"][0]), _offset(incumbents, joint))


def _offset(incumbents: Incumbents, board: Ratings) -> float:
    """What to add to a board's scores so that the incumbents' mean is the same on both."""
    own, other = incumbents.board.scores, dict(zip(board.models, board.scores, strict=True))
    return float(np.mean([own[model] - other[model] for model in incumbents.steady()]))


def _opponents_variance(incumbents: Incumbents, votes: pl.DataFrame) -> float:
    """Of the mean score of the opponents met, as measured from the incumbents' mean."""
    models, steady = list(incumbents.board.scores), incumbents.steady()
    met = dict(votes.group_by("model_b").agg(pl.col("count").sum()).iter_rows())
    weights = [met.get(m, 0) / sum(met.values()) - (m in steady) / len(steady) for m in models]
    return float(np.square(weights) @ incumbents.human_scores(models)[1])


def _interval(estimate: Estimate) -> Interval:
    centre, reach = estimate.centre, estimate.half_width
    return Interval(score=centre, low=centre - reach, high=centre + reach)


def _warnings(name: str, reading: ScoreEstimate, reference: Reference) -> list[str]:
    warnings = []
    if reading.saturated:
        warnings.append(
            f"The judge gave {name} all of its votes or none, so they do not say how far from the "
            "incumbents it is."
        )
    if side := reference.calibration.side_beyond(reading.score):
        warnings.append(
            f"The judge puts {name} {side} every incumbent. Outside their range the score is an "
            "extrapolation, and the interval may hold less than 95 times in 100."
        )
    return warnings
