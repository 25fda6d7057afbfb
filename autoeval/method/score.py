"""Step 4, score: from a target's soft votes to its Arena score, with a calibrated interval."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from autoeval.boards.board import as_arrays, fit_board, interval_of, shifted
from autoeval.boards.incumbents import Incumbents
from autoeval.boards.judge_board import meeting, prompt_of, target_votes
from autoeval.data.battles import swap_seats, without_text
from autoeval.data.style import with_style
from autoeval.errors import NoScore
from autoeval.method.calibrate import Reference
from autoeval.method.losses import Losses
from autoeval.method.signals import FurtherSignals
from autoeval.rating import Z
from autoeval.rating.calibrator import Calibrator
from autoeval.rating.fusion import fuse
from autoeval.rating.line import Estimate, Signal, mostly_counted
from autoeval.rating.ratings import Ratings
from autoeval.rating.signal_table import Row, SignalTable
from autoeval.rating.target_votes import ScoreEstimate
from autoeval.rating.track_record import corrected
from data_schemas.board import Interval
from data_schemas.nightly import Correction
from data_schemas.pack import Survey
from data_schemas.placement import CheckedEstimate
from data_schemas.signals import SignalPart
from data_schemas.tables import OUTCOME

Source = Literal["autoeval", "mixed", "human"]

_LITTLE_TO_GAIN = 0.1  # of the variance, which is 5% of the width


@dataclass(frozen=True)
class Placement:
    """Scores on the scale of the board that `score` was given."""

    headline: Interval
    source: Source
    calibrated: Interval  # the headline before any human vote
    uncorrected: Interval  # and before any correction, or anything added to one side
    arena: Interval
    no_judge: Interval
    human_only: Interval | None
    human_votes: int
    parts: list[SignalPart]
    # What comparing two placements takes.
    calibrator: Calibrator | None
    signals: Row
    family: str
    estimate: Estimate
    residuals: dict[str, float]  # by prompt: its votes, less what its score foretells
    unknown: tuple[float, float]  # the points below and above that are for battles without a vote
    further: FurtherSignals
    warnings: list[str]

    @property
    def has_say(self) -> bool:
        """Whether any of its signals has a weight."""
        return any(part.weight for part in self.parts)

    @property
    def informed(self) -> bool:
        """Whether the score is more than the incumbents' mean."""
        return self.source != "autoeval" or self.has_say

    @property
    def extrapolated(self) -> bool:
        return bool(self.calibrator and self.calibrator.side_beyond(self.signals))

    @property
    def precise_enough(self) -> bool:
        """Whether more battles would hardly narrow the interval."""
        return self.estimate.avoidable_share < _LITTLE_TO_GAIN


def score(
    votes: pl.DataFrame,
    losses: Losses,
    early_votes: pl.DataFrame,
    reference: Reference,
    board: Ratings,
    *,
    further: FurtherSignals = FurtherSignals(),  # noqa: B008 (it is immutable)
    correction: Correction | None = None,
) -> Placement:
    """The target's score, by the published recipe and calibrated.

    Args:
        votes: The judge's, with the target in seat A.
        losses: The battles that have no vote.
        early_votes: People's, with the target in seat A too.
        reference: The incumbents, rated without the target.
        board: The one to show it on, aligned with the reference on the incumbents' mean.
        further: Its signals beyond the first judge's.
        correction: What earlier day-one estimates have shown about the calibrator.
    """
    incumbents, calibrator = reference.incumbents, reference.calibrator
    name, votes = votes["model_a"][0], votes.drop_nulls("vote")
    arena, family = _recipe(incumbents, votes, losses.failed), reference.families.of(name)

    signals, residuals, side = list[Signal](), dict[str, float](), None
    saturated, estimate = None in (arena.low, arena.high), reference.no_judge.predict(family=family)
    guess = _interval(estimate)
    if calibrator and reference.judge_scores:
        judged, residuals = _judge_score(reference.judge_scores, votes)
        signals = [Signal(judged.score, judged.variance, judged.prompts), *further.row]
        saturated, estimate = judged.saturated, calibrator.predict(signals, family)
        side = calibrator.side_beyond(signals)
        weights = calibrator.combined(signals).weights[1 : 1 + len(further.unvoted)]
        losses = losses.and_unknown(float(weights @ further.unvoted) / max(1, weights.sum()))
    warnings = list(_warnings(name, saturated, side, pooled=bool(reference.report.pooled)))
    limited = further.copying.limited if further.copying else lambda estimate: estimate
    copied = [further.copying.warning(name)] if further.copying else []
    known, estimate = estimate, losses.applied(limited(estimate), votes, incumbents)
    unknown = estimate.below - known.below, estimate.above - known.above
    if not (reference.report.skilled or reference.tested):
        # An untested judge cannot move the score far, but neither can it be ruled out.
        table = None
        if calibrator:
            judged_table = calibrator.table.only(calibrator.table.judged)
            table = judged_table.only(mostly_counted(calibrator.weights))
        widened = _holding_recipe(estimate, arena, table, beyond=bool(warnings))
        if widened != estimate:
            warnings.append(f"The interval of {name} was widened to hold the recipe's score.")
        estimate = widened
    uncorrected = _interval(estimate._replace(below=0.0, above=0.0))
    if saturated:
        won = np.average(votes["vote"].to_numpy(), weights=votes["count"].to_numpy()) > 0.5
        estimate = estimate._replace(above=np.inf) if won else estimate._replace(below=np.inf)
    if correction and reference.report.has_say:
        estimate = corrected(estimate, correction)
        estimate = limited(estimate)

    headline, source, human_only = _with_early_votes(estimate, early_votes, incumbents)
    shift = -_offset(incumbents, board)
    return Placement(
        headline=shifted(headline, shift),
        source=source,
        calibrated=shifted(_interval(estimate), shift),
        uncorrected=shifted(uncorrected, shift),
        arena=shifted(arena, shift),
        no_judge=shifted(guess, shift),
        human_only=human_only and shifted(human_only, shift),
        human_votes=int(early_votes["count"].sum()),
        parts=list(_parts(reference, signals, family, shift)),
        calibrator=calibrator,
        signals=signals,
        family=family,
        estimate=estimate,
        residuals=residuals,
        unknown=unknown if source == "autoeval" else (0.0, 0.0),
        further=further,
        warnings=[] if source == "human" else [*warnings, *copied, *further.warnings],
    )


def checked_estimates(reference: Reference, board: Ratings) -> list[CheckedEstimate]:
    """How the calibrator does on each incumbent that it is not told about."""
    shift = -_offset(reference.incumbents, board)
    estimates = reference.calibrator.held_out if reference.calibrator else []
    return [
        CheckedEstimate(
            model=model,
            estimate=shifted(_interval(estimate), shift),
            live=interval_of(board, model),
        )
        for model, estimate in zip(reference.report.incumbents, estimates, strict=True)
    ]


def _parts(reference: Reference, row: Row, family: str, shift: float) -> Iterator[SignalPart]:
    if (calibrator := reference.calibrator) is None:
        return
    weights, together = calibrator.combined(row).weights, calibrator.as_one(row, family)
    for at, named in enumerate(reference.report.signals):
        alone, known = calibrator.alone(row, at, family), not np.isnan(row[at].value)
        without = calibrator.without(row, at, family) if known else together
        yield SignalPart(
            name=named.name,
            kind=named.kind,
            value=row[at].value if known else None,
            alone=alone and shifted(_interval(alone), shift),
            weight=weights[at],
            without=shifted(_interval(without), shift),
            narrowing=without.half_width - together.half_width,
        )


def _judge_score(incumbents: Survey, votes: pl.DataFrame) -> tuple[ScoreEstimate, dict[str, float]]:
    """The target's score on the judge's board, and its residuals by prompt."""
    met = meeting(incumbents.opponents, votes)
    if (own := target_votes(incumbents.opponents, met, "vote")) is None:
        raise NoScore(
            f"None of the opponents of {votes['model_a'][0]} has a battle that the judge could be "
            "calibrated on. Sample more battles."
        )
    estimate = own.estimate(incumbents.typical_dispersion)
    residuals = met.select(prompt=prompt_of(met), residual=own.residuals(estimate.score))
    by_prompt = residuals.drop_nulls().group_by("prompt").sum().sort("prompt")
    return estimate, dict(by_prompt.iter_rows())


def _holding_recipe(
    estimate: Estimate, arena: Interval, table: SignalTable | None, *, beyond: bool
) -> Estimate:
    """Unless the judge puts the target among the incumbents, on its own scale and on theirs."""
    _, (low,), (high,) = as_arrays([arena])
    leeway = min(estimate.half_width, (high - low) / 2)
    if table and not table.human.min() <= arena.score <= table.human.max():
        leeway = max(leeway, Z * float(np.std(table.values[:, 0] - table.human)))
    elif table and not beyond:
        return estimate
    return estimate.holding(arena.score - leeway, arena.score + leeway)


def _with_early_votes(
    estimate: Estimate, votes: pl.DataFrame, incumbents: Incumbents
) -> tuple[Interval, Source, Interval | None]:
    """The headline, where it comes from, and what the human votes alone give."""
    if (own := target_votes(incumbents.board, votes, "p_a")) is None:
        return _interval(estimate), "autoeval", None
    human_only = _joint_fit(incumbents, votes)
    if own.count.sum() >= incumbents.enough_votes:
        return human_only, "human", human_only
    opponents_variance = _opponents_variance(incumbents, votes)
    centre, low, high = fuse(estimate, own, incumbents.enough_votes, opponents_variance)
    return Interval(score=centre, low=low, high=high), "mixed", human_only


def _recipe(incumbents: Incumbents, votes: pl.DataFrame, failed: pl.DataFrame) -> Interval:
    if failed.height:
        failed = with_style(failed) if incumbents.rating.style_control else failed
        votes = pl.concat([votes, failed], how="diagonal_relaxed")
    return _joint_fit(incumbents, votes.with_columns(p_a="vote", outcome=pl.lit("soft", OUTCOME)))


def _joint_fit(incumbents: Incumbents, own: pl.DataFrame) -> Interval:
    """One Bradley-Terry fit of the target's votes with everyone else's human votes."""
    own_id = pl.col("prompt_id") if "prompt_id" in own.columns else None
    own = without_text(own).with_columns(prompt_id=pl.coalesce(own_id, prompt_of(own)))
    # In seat B, as in the recipe: Arena's own style control is not blind to seats.
    votes = pl.concat([incumbents.votes, swap_seats(own)], how="diagonal_relaxed")
    joint = fit_board(votes, incumbents.rating.model_copy(update={"anchor": None}))
    return shifted(interval_of(joint, own["model_a"][0]), _offset(incumbents, joint))


def _offset(incumbents: Incumbents, board: Ratings) -> float:
    """What to add to a board's scores so that the incumbents' mean is the same on both."""
    own, other = incumbents.board.scores, dict(zip(board.models, board.scores, strict=True))
    return float(np.mean([own[model] - other[model] for model in incumbents.steady()]))


def _opponents_variance(incumbents: Incumbents, votes: pl.DataFrame) -> float:
    """Of the mean score of the opponents met, as measured from the incumbents' mean."""
    models, steady = list(incumbents.board.scores), set(incumbents.steady())
    met = dict(votes.group_by("model_b").agg(pl.col("count").sum()).iter_rows())
    total = sum(met.values())
    weights = [met.get(m, 0) / total - (m in steady) / len(steady) for m in models]
    return float(np.square(weights) @ incumbents.human_scores(models)[1])


def _interval(estimate: Estimate) -> Interval:
    low, high = (bound if np.isfinite(bound) else None for bound in estimate.bounds)
    return Interval(score=estimate.centre, low=low, high=high)


def _warnings(name: str, saturated: bool, side: str | None, *, pooled: bool) -> Iterator[str]:
    if saturated:
        yield (
            f"The judge gave {name} all of its votes or none, so they do not say how far from the "
            "incumbents it is."
        )
    if side:
        who = "The judge, or all signals together, put" if pooled else "The judge puts"
        yield (
            f"{who} {name} {side} every incumbent. Outside their range the score is an "
            "extrapolation, and the interval may hold less than 95 times in 100."
        )
