"""All that placing a target needs to know: the incumbents, and how the judge errs about them."""

from dataclasses import dataclass

import numpy as np

from autoeval.boards.incumbents import Incumbents
from autoeval.method.judge_scores import FEWEST_JUDGED
from autoeval.rating.calibrator import MIN_INCUMBENTS, Calibrator, SignalTable, Term, calibrate
from data_schemas.pack import Survey
from data_schemas.placement import CalibrationReport


@dataclass(frozen=True)
class Reference:
    incumbents: Incumbents
    judge_scores: Survey | None
    signals: SignalTable | None  # None when there are too few incumbents to calibrate on
    calibrator: Calibrator
    report: CalibrationReport
    warnings: list[str]


def build_reference(incumbents: Incumbents, judge_scores: Survey | None) -> Reference:
    if (established := len(incumbents.established)) < MIN_INCUMBENTS:
        reason = f"only {established} incumbents have {incumbents.min_votes} votes (--min-votes)"
        return _uncalibrated(incumbents, judge_scores, reason)
    models = [m for m in incumbents.established if judge_scores and m in judge_scores.readings]
    if judge_scores is None or len(models) < MIN_INCUMBENTS:
        return _uncalibrated(
            incumbents,
            judge_scores,
            f"only {len(models)} incumbents have {FEWEST_JUDGED} or more single-turn battles that "
            "the judge can vote on and was not trained on",
        )
    held_out = [model for model in models if model not in judge_scores.known]
    verified = len(held_out) >= MIN_INCUMBENTS
    models = held_out if verified else models
    signals = _signals(incumbents, judge_scores, models)
    calibrator = calibrate(signals)

    warnings = list(judge_scores.warnings)
    if not verified:
        warnings.append(
            "The incumbents were seen in the judge's training, so the interval is unverified and "
            f"probably too narrow. Train it with {MIN_INCUMBENTS} or more models held out."
        )
    if not calibrator.skilled:
        warnings.append(
            "The judge has shown no clear skill at ranking the incumbents, so the score leans on "
            "their mean and the interval is about as wide as with no judge."
        )
    report = _report(calibrator, models, verified)
    return Reference(incumbents, judge_scores, signals, calibrator, report, warnings)


def _signals(incumbents: Incumbents, judge_scores: Survey, models: list[str]) -> SignalTable:
    """The judge's score is the one column, and each model is a family of its own."""
    by_signal = [[judge_scores.readings[model] for model in models]]
    values, variances, covariances = np.transpose(by_signal)
    return SignalTable(values, variances, covariances, *incumbents.human_scores(models), models)


def _uncalibrated(incumbents: Incumbents, judge_scores: Survey | None, reason: str) -> Reference:
    warning = (
        f"The judge cannot be calibrated: {reason}, and it takes {MIN_INCUMBENTS}. The score is "
        "the incumbents' mean and the interval about their spread, as with no judge. The recipe's "
        "score (`arena`) is the judge's unchecked estimate."
    )
    guess = incumbents.guess()
    report = _report(guess, [], verified=False)
    return Reference(incumbents, judge_scores, None, guess, report, [warning])


def _report(calibrator: Calibrator, incumbents: list[str], verified: bool) -> CalibrationReport:
    judge = calibrator.terms[0] if calibrator.terms else Term()
    return CalibrationReport(
        incumbents=incumbents,
        skilled=calibrator.skilled,
        verified=verified,
        slope=judge.slope,
        correlation=judge.correlation,
        residual_sd=calibrator.residual_variance**0.5,
    )
