"""What a reader of a target's score should know about its answers and their votes."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import polars as pl

from autoeval.judges.base import doubts_about
from autoeval.method.sample import id_faults
from autoeval.targets.target import Target


class Finding(NamedTuple):
    kind: Literal["lost_answers", "chosen_prompts", "unpaired_ids", "truncated", "judging"]
    message: str


def check(
    target: Target,
    eligible: pl.DataFrame,
    sampled: pl.DataFrame,
    answers: pl.DataFrame,
    votes: pl.DataFrame,
) -> Iterator[Finding]:
    name, battles = target.name, answers.height
    if (lost := answers.filter(pl.col("status") != "ok")).height:
        counts = lost["status"].value_counts().sort("status").iter_rows()
        causes = ", ".join(f"{status}: {count}" for status, count in counts)
        yield Finding(
            "lost_answers",
            f"{name} has no answer in {lost.height} of {battles} battles ({causes}).",
        )
    if target.covered is not None and _chose_its_prompts(eligible, sampled):
        yield Finding(
            "chosen_prompts",
            f"{name} answered only a small part of the prompts, and is calibrated on all of them. "
            "Its score holds only if they are a random part; if not, name their --domain.",
        )
    for fault in id_faults(target, set(answers["context_key"])):
        yield Finding("unpaired_ids", fault)
    if truncated := answers.filter("truncated", status="ok").height:
        yield Finding(
            "truncated",
            f"{truncated} of {name}'s {battles} answers reached the token limit and were judged "
            "unfinished, which lowers its score. Raise --max-tokens to let them end.",
        )
    for doubt in doubts_about(votes, f"{name}'s"):
        yield Finding("judging", doubt)


def _chose_its_prompts(eligible: pl.DataFrame, sampled: pl.DataFrame) -> bool:
    """Whether its file answers few of the battles that were drawn first."""
    drawn = eligible["battle"].head(2 * sampled.height).implode()
    return 2 * sampled["battle"].is_in(drawn).sum() < sampled.height
