"""All that placing a target needs to know: the incumbents, and how the judge errs about them."""

from dataclasses import dataclass

import numpy as np

from autoeval.boards.incumbents import Incumbents
from autoeval.method.judge_scores import FEWEST_JUDGED
from autoeval.rating.calibrator import MIN_INCUMBENTS, Calibration, Estimate, calibrate
from data_schemas.pack import Survey
from data_schemas.placement import CalibrationReport, PlacementSettings


@dataclass(frozen=True)
class Reference:
    incumbents: Incumbents
    survey: Survey | None  # None when there are too few incumbents to calibrate on
    calibration: Calibration
    report: CalibrationReport
    warnings: list[str]


def build_reference(
    incumbents: Incumbents, survey: Survey | None, settings: PlacementSettings
) -> Reference:
    if (established := len(incumbents.established)) < MIN_INCUMBENTS:
        reason = f"only {established} incumbents have {settings.min_votes} votes (--min-votes)"
        return _uncalibrated(incumbents, reason)
    points = [model for model in incumbents.established if survey and model in survey.readings]
    if survey is None or len(points) < MIN_INCUMBENTS:
        return _uncalibrated(
            incumbents,
            f"only {len(points)} incumbents have {FEWEST_JUDGED} or more single-turn battles that "
            "the judge can vote on and was not trained on",
        )
    strangers = [model for model in points if model not in survey.known]
    verified = len(strangers) >= MIN_INCUMBENTS
    points = strangers if verified else points
    calibration = _line(incumbents, survey, points)

    warnings = list(survey.warnings)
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
    report = _report(calibration, points, verified)
    return Reference(incumbents, survey, calibration, report, warnings)


def held_out_estimates(reference: Reference) -> dict[str, Estimate]:
    """Each incumbent on the line, as the line through all the others places it."""
    survey, points = reference.survey, reference.report.incumbents
    if survey is None:
        return {}
    return {
        model: _line(
            reference.incumbents, survey, [other for other in points if other != model]
        ).predict(*survey.readings[model][:2])
        for model in points
    }


def _line(incumbents: Incumbents, survey: Survey, points: list[str]) -> Calibration:
    scores, variances, covariances = np.transpose([survey.readings[model] for model in points])
    return calibrate(scores, variances, *incumbents.human_scores(points), covariances.mean())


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
