"""All that placing a target needs to know: the incumbents, and how each signal errs about them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from autoeval.boards.families import Families, dominant_family
from autoeval.boards.incumbents import Incumbents
from autoeval.boards.signal_files import SignalFiles
from autoeval.judges.base import Judge
from autoeval.method.judge_scores import FEWEST_JUDGED
from autoeval.method.peers import Peers
from autoeval.method.resemblance import Resemblance
from autoeval.rating.calibrator import MIN_POOLED, Calibrator, calibrate
from autoeval.rating.line import MIN_INCUMBENTS, Line, mostly_counted, no_judge
from autoeval.rating.signal_table import SignalTable
from data_schemas.doubts import Control
from data_schemas.pack import Survey
from data_schemas.placement import CalibrationReport
from data_schemas.signals import NamedSignal, SignalSkill

_ENOUGH_TO_SHOW_SKILL = 15

Readings = Mapping[str, tuple[float, float, float]]  # as a Survey's


class SurveyedJudge(NamedTuple):
    judge: Judge
    survey: Survey | None


@dataclass(frozen=True)
class Evidence:
    """Where the signals beyond the first judge's come from."""

    judges: Sequence[SurveyedJudge] = ()
    peers: Peers | None = None
    files: SignalFiles = field(default_factory=SignalFiles)
    resemblance: bool = True  # is a signal. If not, the peers serve only gaps


@dataclass(frozen=True)
class Reference:
    incumbents: Incumbents
    families: Families
    judge_scores: Survey | None
    evidence: Evidence
    resemblance: Resemblance | None
    calibrator: Calibrator | None  # None when there are too few incumbents to calibrate on
    no_judge: Line  # of the same incumbents, without any signal
    report: CalibrationReport
    warnings: list[str]

    @property
    def tested(self) -> bool:
        """Whether the incumbents are enough for a judge with skill to show it."""
        counted = mostly_counted(self.calibrator.weights).sum() if self.calibrator else 0
        return bool(counted >= _ENOUGH_TO_SHOW_SKILL)


def build_reference(
    incumbents: Incumbents,
    judge_scores: Survey | None,
    families: Families,
    evidence: Evidence | None = None,
    judge_name: str = "judge",
) -> Reference:
    evidence = evidence or Evidence()
    models, verified, obstacle = _calibrated_on(incumbents, judge_scores)
    labels = [families.of(model) for model in models]
    human = incumbents.human_scores(models)
    established = {model: incumbents.board.scores[model] for model in incumbents.established}
    peers = evidence.peers if evidence.resemblance else None
    resemblance = Resemblance.of(peers, established, families) if peers else None
    calibrator, signals, warnings = None, list[SignalSkill](), list[str]()
    if judge_scores and not obstacle:
        first = (
            NamedSignal(name=judge_name, kind="judge"),
            {m: judge_scores.readings[m] for m in models},
        )
        warnings += judge_scores.warnings
        further = _further(evidence, resemblance, incumbents, models, warnings)
        names, columns = zip(first, *further, strict=True)
        table = _table(columns, models, incumbents, families, len(evidence.files.columns))
        table = replace(table, spared=judge_scores.spared)
        calibrator, known = calibrate(table), np.isfinite(table.values).sum(axis=0)
        signals = [
            SignalSkill(**dict(name), incumbents=size, earned=calibrator.earned(at))
            for at, (name, size) in enumerate(zip(names, known, strict=True))
        ]
        warnings += _warnings(verified, calibrator)
        if (evidence.judges or table.given) and len(models) < MIN_POOLED:
            warnings.append(
                f"Only the first judge has a say: it takes {MIN_POOLED} incumbents to weigh "
                f"several signals, and there are {len(models)}."
            )
    else:
        warnings.append(
            f"The judge cannot be calibrated: {obstacle}, and it takes {MIN_INCUMBENTS}. The score "
            "is the incumbents' mean and the interval about their spread, as with no judge. The "
            "recipe's score (`arena`) is the judge's unchecked estimate."
        )
    if dominant := dominant_family(labels):
        warnings.append(
            f"The incumbents are largely of one family, {dominant}, so an interval holds only for "
            "their relatives. Families are taken from names, unless --families gives them."
        )
    guess = no_judge(*human, labels, incumbents.well_known)
    line = calibrator.line if calibrator else guess
    report = CalibrationReport(
        incumbents=models if calibrator else [],
        skilled=bool(calibrator and calibrator.skilled),
        verified=verified,
        slope=line.slope,
        correlation=line.correlation,
        residual_sd=line.residual_variance**0.5,
        families=dict(zip(models, labels, strict=True)),
        controls=_worst_controls(judge_scores, evidence),
        signals=signals,
        pooled=calibrator.share if calibrator else 0.0,
    )
    return Reference(
        incumbents,
        families,
        judge_scores,
        evidence,
        resemblance,
        calibrator,
        guess,
        report,
        warnings,
    )


def _table(
    columns: Sequence[Readings],
    judged: list[str],
    incumbents: Incumbents,
    families: Families,
    given: int,
) -> SignalTable:
    """Incumbents without answers still show what a benchmark's scores are worth."""
    others = {model for column in columns for model, cell in column.items() if np.isfinite(cell[0])}
    models = [*judged, *sorted(others.intersection(incumbents.counted).difference(judged))]
    cells = [[column.get(model, (np.nan, 0, 0)) for model in models] for column in columns]
    values, variances, covariances = np.transpose(cells)
    human, labels = incumbents.human_scores(models), [families.of(model) for model in models]
    return SignalTable(values, variances, covariances, *human, labels, given, incumbents.well_known)


def _further(
    evidence: Evidence,
    resemblance: Resemblance | None,
    incumbents: Incumbents,
    models: list[str],
    warnings: list[str],
) -> Iterator[tuple[NamedSignal, Readings]]:
    """The columns after the first, in the order of a target's row. Adds to the warnings."""
    for judge, survey in evidence.judges:
        readings = survey.readings if survey else {}
        # It would look better than it is on the models that it was trained on.
        held_out = {m: one for m, one in readings.items() if survey and m not in survey.known}
        warnings += (f"{judge.name}: {text}" for text in (survey.warnings if survey else ()))
        if len(held_out.keys() & set(models)) < MIN_INCUMBENTS:
            warnings.append(
                f"{judge.name} has no say: it takes {MIN_INCUMBENTS} incumbents that it can vote "
                "on and was not trained on."
            )
        yield NamedSignal(name=judge.name, kind="judge"), held_out
    if resemblance:
        read = {m: (one.value, one.variance, 0.0) for m, one in resemblance.readings.items()}
        if any(np.isfinite(read[model][0]) for model in models if model in read):
            yield NamedSignal(name="resemblance", kind="answers"), read
    table, left_out = evidence.files.table(incumbents.counted, incumbents.ratings.models)
    warnings += left_out
    for column, values in zip(evidence.files.columns, table.T, strict=True):
        cells = zip(incumbents.counted, values, strict=True)
        yield NamedSignal(name=column.name, kind="file"), {m: (v, 0.0, 0.0) for m, v in cells}


def _worst_controls(first: Survey | None, evidence: Evidence) -> list[Control] | None:
    """For each fault, that of the judge which is fooled most."""
    if first and first.controls is None:
        return None
    surveys = filter(None, [first, *(survey for _, survey in evidence.judges)])
    worst: dict[str, Control] = {}
    for one in (control for survey in surveys for control in survey.controls or ()):
        worst[one.fault] = max(worst.get(one.fault, one), one, key=lambda c: c.win_rate)
    return list(worst.values())


def _calibrated_on(
    incumbents: Incumbents, judge_scores: Survey | None
) -> tuple[list[str], bool, str | None]:
    """The models, whether their judge had them held out, and why it cannot be calibrated."""
    counted, least = incumbents.counted, incumbents.min_votes
    if len(counted) < MIN_INCUMBENTS:
        needed = f"{least} votes (--min-votes)" if least else "a score"
        return list(incumbents.board.scores), False, f"only {len(counted)} incumbents have {needed}"
    models = [m for m in counted if judge_scores and m in judge_scores.readings]
    if judge_scores is None or len(models) < MIN_INCUMBENTS:
        unjudged = (
            f"only {len(models)} incumbents have {FEWEST_JUDGED} or more single-turn battles that "
            "the judge can vote on and was not trained on"
        )
        return counted, False, unjudged
    held_out = [model for model in models if model not in judge_scores.known]
    return (held_out, True, None) if len(held_out) >= MIN_INCUMBENTS else (models, False, None)


def _warnings(verified: bool, calibrator: Calibrator) -> Iterator[str]:
    if not verified:
        yield (
            "The incumbents were seen in the judge's training, so the interval is unverified and "
            f"probably too narrow. Train it with {MIN_INCUMBENTS} or more models held out."
        )
    if not calibrator.skilled:
        yield (
            "The judge has shown no clear skill at ranking held-out incumbents, so the score leans "
            "on their mean and the interval is about as wide as with no judge."
        )
