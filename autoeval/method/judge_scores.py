"""The expensive part: the judge places every incumbent, just as it will the target."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit

from autoeval.boards.incumbents import Incumbents, inner_settings
from autoeval.boards.judge_board import JudgeBoard
from autoeval.data.battles import both_ways, involves, single_turn, without_text
from autoeval.errors import RunError
from autoeval.judges.base import Judge, Refit, Refittable, warnings_about
from autoeval.judges.reward import soft_votes
from autoeval.method.calibration_sample import (
    FIRST_SAMPLE,
    LARGEST_SAMPLE,
    drawn,
    drawn_thriftily,
    size_needed,
)
from autoeval.method.controls import judge_controls
from autoeval.method.first_try import try_judge
from autoeval.method.run import Run
from autoeval.rating import POINTS_PER_LOGIT
from autoeval.rating.line import MIN_INCUMBENTS
from autoeval.rating.reliability import reliability, reward_scale
from data_schemas.judges import Reliability
from data_schemas.pack import Survey
from data_schemas.placement import PlacementSettings

FEWEST_JUDGED = 20  # votes, for an incumbent's judge score to be worth calibrating on


def judge_incumbents(
    incumbents: Incumbents,
    pool: pl.DataFrame,
    judge: Judge,
    refit: Refit | None,
    run: Run,
    *,
    samples: int,
    seed: int,
    controls: bool = False,
) -> Survey | None:
    """The incumbents' judge scores. None when there is nothing to calibrate on, or in a dry run.

    A costly judge sees `samples` of each one's battles, or for 0 as many as narrow the interval,
    and then any `controls`. Its reliability is measured only beside those.
    """
    if not (panels := list(_panels(incumbents, pool, judge, refit))):
        return None

    @cache
    def most() -> list[tuple[Judge, pl.DataFrame]]:
        size = samples or LARGEST_SAMPLE
        return [(one, drawn(own, size, seed) if one.costly else own) for one, own in panels]

    # A refitted judge has scored its battles in being fitted.
    if samples or refit or not judge.costly:
        survey = _survey(incumbents, judge, most(), run, controls)
    else:
        survey = _survey_in_rounds(incumbents, judge, panels[0][1], run, seed, controls)
    tested = judge_controls(judge, pl.concat(dict(most()).values()), run, seed) if controls else []
    return survey.model_copy(update={"controls": tested}) if survey and not run.dry_run else None


def _survey_in_rounds(
    incumbents: Incumbents, judge: Judge, battles: pl.DataFrame, run: Run, seed: int, examined: bool
) -> Survey | None:
    size = FIRST_SAMPLE
    while True:
        shown = drawn_thriftily(battles, judge, size, seed)
        if run.dry_run and not run.has_voted(judge, shown):  # so there is no telling when it stops
            run.votes(judge, drawn_thriftily(battles, judge, LARGEST_SAMPLE, seed), "calibration")
            return None
        survey = _survey(incumbents, judge, [(judge, shown)], replace(run, dry_run=False), examined)
        assert survey
        needed, spared = size_needed(survey, incumbents, judge, size, shown, battles)
        if needed == size:
            return survey.model_copy(update={"spared": spared})
        size = needed


def _survey(
    incumbents: Incumbents,
    judge: Judge,
    panels: Sequence[tuple[Judge, pl.DataFrame]],
    run: Run,
    examined: bool,
) -> Survey | None:
    voted, known = [], set[str]()
    for member, battles in panels:
        voted.append(without_text(run.votes(member, battles, "calibration")))
        known |= member.training_data.models.intersection(battles["model_a"].unique())
    if run.dry_run:
        return None
    asked = pl.concat(voted)
    if 2 * (votes := asked.drop_nulls("vote")).height < asked.height:
        raise RunError(
            f"{judge.name} gave no verdict that can be read in {asked.height - votes.height:,} of "
            f"{asked.height:,} battles, so it cannot be calibrated. Check its prompt and its "
            "max_tokens, or use another judge."
        )
    scale = _reward_scale(votes, incumbents) if judge.raw else None
    votes = on_human_scale(votes, scale)
    warnings = list(warnings_about(asked, "the incumbents'"))
    board = JudgeBoard(votes, rating := inner_settings(incumbents.rating))
    if disconnected := board.disconnected():
        votes = votes.filter(~involves(disconnected))
        board = JudgeBoard(votes, rating)
        warnings.append(
            "No chain of judged battles joins these models to the other incumbents, so they are "
            f"not calibrated on or used as opponents: {', '.join(disconnected)}."
        )
    return Survey(
        opponents=board.opponents,
        reward_scale=scale,
        typical_dispersion=board.dispersion,
        readings=_readings(board, votes, incumbents),
        reliability=reliability_of(votes) if examined else None,
        known=sorted(known),
        warnings=warnings,
    )


def _readings(
    board: JudgeBoard, votes: pl.DataFrame, incumbents: Incumbents
) -> dict[str, tuple[float, float, float]]:
    judged, covariances = board.votes, np.zeros(len(board.targets))
    if "p_a" in votes.columns:
        shares = np.minimum(1.0, judged.votes / [incumbents.votes_of[m] for m in board.targets])
        by_people = board.other_votes(votes["p_a"].to_numpy(), incumbents.board)
        covariances = judged.covariances(by_people) * shares
    each = board.targets, judged.votes, judged.estimates(board.dispersion), covariances
    return {
        model: (estimate.score, estimate.variance, covariance)
        for model, count, estimate, covariance in zip(*each, strict=True)
        if count >= FEWEST_JUDGED
    }


def try_judges(
    incumbents: Incumbents,
    pool: pl.DataFrame,
    judges: Sequence[Refittable],
    settings: PlacementSettings,
    run: Run,
) -> None:
    """Each votes on one of its calibration's battles, before any is paid for them all."""
    for judge, refit in judges:
        if judge.costly and not refit and judge not in run.tried:
            for _, battles in _panels(incumbents, pool, judge, None):
                size, seed = settings.calibration_samples, settings.seed
                first = (
                    drawn(battles, size, seed)
                    if size
                    else drawn_thriftily(battles, judge, FIRST_SAMPLE, seed)
                )
                try_judge(judge, first, run, "calibration")
            if len(judges) > 1:
                judge.close()


def reliability_of(judged: pl.DataFrame) -> Reliability | None:
    """A battle that was judged once for each of its models counts once."""
    if "p_a" not in judged.columns:
        return None
    once = judged.filter(pl.col("model_a") == pl.col("model_a").min().over("battle"))
    return reliability(*(once[name].to_numpy() for name in ("vote", "p_a", "count")))


def on_human_scale(judged: pl.DataFrame, scale: float | None) -> pl.DataFrame:
    if scale is None:
        return judged
    return judged.with_columns(vote=soft_votes(scale * (judged["reward_a"] - judged["reward_b"])))


def _reward_scale(votes: pl.DataFrame, incumbents: Incumbents) -> float:
    """Recorded answers have no votes of their own, so the board's odds stand in for those."""
    if "p_a" in votes.columns:
        p_a = votes["p_a"].to_numpy()
    else:
        a, b = (votes[f"model_{seat}"].replace_strict(incumbents.board.scores) for seat in "ab")
        p_a = expit((a - b).to_numpy() / POINTS_PER_LOGIT)
    gaps = (votes["reward_a"] - votes["reward_b"]).to_numpy()
    return reward_scale(gaps, p_a, votes["count"].to_numpy())


def _panels(
    incumbents: Incumbents, pool: pl.DataFrame, judge: Judge, refit: Refit | None
) -> Iterator[tuple[Judge, pl.DataFrame]]:
    """Each incumbent's battles, in seat A, with a judge that has it held out if there is one."""
    if len(incumbents.counted) < MIN_INCUMBENTS and not judge.raw:
        return
    rated = list(incumbents.board.scores)
    pool = single_turn(pool).filter(pl.all_horizontal(pl.col("model_a", "model_b").is_in(rated)))
    panels: dict[Judge, list[str]] = defaultdict(list)
    for model in rated:
        seen = model in judge.training_data.models
        refitted = refit(frozenset([model])) if refit and seen else None
        panels[refitted or judge].append(model)

    for member, models in panels.items():
        if (battles := member.training_data.unseen(pool.filter(involves(models)))).height:
            yield member, both_ways(battles).filter(pl.col("model_a").is_in(models))
