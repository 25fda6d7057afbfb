"""All that placing a target needs to know: the incumbents, and how the judge errs about them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from autoeval.boards.families import Families, dominant_family
from autoeval.boards.incumbents import Incumbents
from autoeval.method.judge_scores import FEWEST_JUDGED
from autoeval.rating.calibrator import (
    MIN_INCUMBENTS,
    Calibrator,
    SignalTable,
    Term,
    calibrate,
    no_judge,
)
from autoeval.rating.held_out import has_skill
from data_schemas.pack import Survey
from data_schemas.placement import CalibrationReport

_ENOUGH_TO_SHOW_SKILL = 15


@dataclass(frozen=True)
class Reference:
    incumbents: Incumbents
    families: Families
    judge_scores: Survey | None
    signals: SignalTable | None  # None when there are too few incumbents to calibrate on
    calibrator: Calibrator
    no_judge: Calibrator  # of the same incumbents: the calibrator without its signal
    report: CalibrationReport
    warnings: list[str]

    @property
    def tested(self) -> bool:
        """Whether the incumbents are enough for a judge with skill to show it."""
        return len(self.report.incumbents) >= _ENOUGH_TO_SHOW_SKILL


def build_reference(
    incumbents: Incumbents, judge_scores: Survey | None, families: Families
) -> Reference:
    models, verified, obstacle = _calibrated_on(incumbents, judge_scores)
    labels = [families.of(model) for model in models]
    human = incumbents.human_scores(models)
    signals, skilled, calibrator = None, False, (guess := no_judge(*human, labels))
    if judge_scores and not obstacle:
        # The judge's score is the one column.
        values, variances, covariances = np.transpose([[judge_scores.readings[m] for m in models]])
        signals = SignalTable(values, variances, covariances, *human, labels)
        calibrator = calibrate(signals)
        skilled = calibrator.informed and has_skill(signals)
        warnings = [*judge_scores.warnings, *_warnings(verified, skilled)]
    else:
        warnings = [
            f"The judge cannot be calibrated: {obstacle}, and it takes {MIN_INCUMBENTS}. The score "
            "is the incumbents' mean and the interval about their spread, as with no judge. The "
            "recipe's score (`arena`) is the judge's unchecked estimate."
        ]
    if dominant := dominant_family(labels):
        warnings.append(
            f"The incumbents are largely of one family, {dominant}, so an interval holds only for "
            "their relatives. Families are taken from names, unless --families gives them."
        )
    judge = calibrator.terms[0] if calibrator.terms else Term()
    report = CalibrationReport(
        incumbents=models if signals else [],
        skilled=skilled,
        verified=verified,
        slope=judge.slope,
        correlation=judge.correlation,
        residual_sd=calibrator.residual_variance**0.5,
        families=dict(zip(models, labels, strict=True)),
        controls=judge_scores.controls if judge_scores else [],
    )
    return Reference(
        incumbents, families, judge_scores, signals, calibrator, guess, report, warnings
    )


def _calibrated_on(
    incumbents: Incumbents, judge_scores: Survey | None
) -> tuple[list[str], bool, str | None]:
    """The models, whether their judge had them held out, and why it cannot be calibrated."""
    established = incumbents.established
    if len(established) < MIN_INCUMBENTS:
        few = f"only {len(established)} incumbents have {incumbents.min_votes} votes (--min-votes)"
        return list(incumbents.board.scores), False, few
    models = [m for m in established if judge_scores and m in judge_scores.readings]
    if judge_scores is None or len(models) < MIN_INCUMBENTS:
        unjudged = (
            f"only {len(models)} incumbents have {FEWEST_JUDGED} or more single-turn battles that "
            "the judge can vote on and was not trained on"
        )
        return established, False, unjudged
    held_out = [model for model in models if model not in judge_scores.known]
    return (held_out, True, None) if len(held_out) >= MIN_INCUMBENTS else (models, False, None)


def _warnings(verified: bool, skilled: bool) -> Iterator[str]:
    if not verified:
        yield (
            "The incumbents were seen in the judge's training, so the interval is unverified and "
            f"probably too narrow. Train it with {MIN_INCUMBENTS} or more models held out."
        )
    if not skilled:
        yield (
            "The judge has shown no clear skill at ranking held-out incumbents, so the score leans "
            "on their mean and the interval is about as wide as with no judge."
        )
