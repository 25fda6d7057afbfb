"""Step 3, vote: the judge turns each pair of answers into a soft vote, P(the target wins)."""

import polars as pl

from autoeval.boards.judge_board import meeting
from autoeval.data.style import with_style
from autoeval.judges.base import Judge
from autoeval.method.judge_scores import on_human_scale
from autoeval.method.run import Limits, Run
from data_schemas.board import RatingSettings
from data_schemas.pack import Survey
from data_schemas.spend import Purpose


def vote(
    answers: pl.DataFrame,
    judge: Judge,
    survey: Survey | None,
    rating: RatingSettings,
    run: Run,
    *,
    limits: Limits | None,
    judged_opponents_only: bool = False,
    keep_loaded: bool = False,
    purpose: Purpose = "judge",
) -> pl.DataFrame:
    """The battles that have an answer, with `vote`; it is null where the judge gave none.

    Args:
        survey: This judge's, of the incumbents.
        limits: Raise NoScore if more battles than they allow end without a vote.
        judged_opponents_only: Drop the battles against models that have no judge score.
        keep_loaded: Do not free the judge's memory for the next model.
        purpose: The account that pays.
    """
    battles = answers.filter(status="ok") if "status" in answers.columns else answers
    if rating.style_control:
        battles = with_style(battles)
    votes = run.votes(judge, battles, purpose)
    if not keep_loaded:
        judge.close()
    if limits and limits.exceeded(lost := answers.height - votes["vote"].count(), answers.height):
        raise limits.no_score(answers, lost, f"{judge.name} gave no verdict that can be read")
    if survey is None or votes.is_empty():
        return votes
    if judged_opponents_only:
        votes = meeting(survey.opponents, votes)
    return on_human_scale(votes, survey.reward_scale)
