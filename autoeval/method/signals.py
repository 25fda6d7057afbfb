"""A target's row of signals beyond the first judge's."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from autoeval.boards.judge_board import meeting, target_votes
from autoeval.judges.base import Judge, warnings_about
from autoeval.method.calibrate import Reference
from autoeval.method.resemblance import Copying
from autoeval.rating.line import BLANK, Signal
from data_schemas.pack import Survey

Voting = Callable[[Judge, Survey | None], pl.DataFrame]  # on the target's battles


class FurtherSignals(NamedTuple):
    row: tuple[Signal, ...] = ()  # in the order of the reference's signals, but for the first
    copying: Copying | None = None
    warnings: tuple[str, ...] = ()
    unvoted: tuple[float, ...] = ()  # for each further judge, the share that it gave no verdict on
    relatives: int | None = None  # the family that resemblance left out


def further_signals(
    name: str, votes: pl.DataFrame, reference: Reference, voting: Voting
) -> FurtherSignals:
    """`votes` are the first judge's. In a dry run there are none, and the others only plan."""
    row, copying, warnings = list[Signal](), None, list[str]()
    unvoted, relatives = [], None
    for judge, survey in reference.evidence.judges:
        judged = voting(judge, survey)
        row.append(_judge_score(survey, judged.drop_nulls("vote")) if survey else BLANK)
        lost = judged.filter(pl.col("vote").is_null())["count"].sum()
        unvoted.append(int(lost) / max(1, int(judged["count"].sum())))
        warnings += (f"{judge.name}: {text}" for text in warnings_about(judged, f"{name}'s"))
    if reference.resemblance and votes.height:
        signal, copying, relatives = reference.resemblance.read(votes)
        row += [signal] * any(one.kind == "answers" for one in reference.report.signals)
    (values,), left_out = reference.evidence.files.table(
        [name], reference.incumbents.ratings.models
    )
    row += map(Signal, values.tolist())
    return FurtherSignals(tuple(row), copying, (*warnings, *left_out), tuple(unvoted), relatives)


def _judge_score(survey: Survey, votes: pl.DataFrame) -> Signal:
    if (own := target_votes(survey.opponents, meeting(survey.opponents, votes), "vote")) is None:
        return BLANK
    judged = own.estimate(survey.typical_dispersion)
    return Signal(judged.score, judged.variance, judged.prompts)
