"""From a compared target to its record, and its rows of votes."""

from collections.abc import Sequence
from math import isfinite

import polars as pl

from autoeval.compare import Compared
from autoeval.judges.base import Judge
from autoeval.method.head_to_head import answered, in_points, win_rate
from autoeval.method.slices import slices
from autoeval.targets.target import Target
from data_schemas.comparison import Comparison
from pipelines.run.ranking_results import shown_battles, votes_table

_SHOWN = 5  # prompts, of the largest losses and of the largest gains


def comparison_of(
    found: Compared, target: Target, judge: Judge, labels: Sequence[pl.DataFrame], no_text: bool
) -> Comparison:
    """`labels` come before the target's own, and those before the votes'."""
    pairs, case, likeness = found.pairs, found.case, found.likeness
    rate, judged = win_rate(pairs), answered(pairs).drop_nulls("vote").sort("vote", "battle")
    gap, (low, high) = case.gap.centre, case.gap.bounds()
    if not (pairs["status"] == "ok").any():  # it has no score, and only its losses say anything
        gap, _, limit = in_points(rate, pairs["vote"].count())
        high = high if limit is None or pairs["vote"].has_nulls() else limit
    lost, won = judged.filter(pl.col("vote") < 0.5), judged.filter(pl.col("vote") > 0.5).reverse()
    losses, gains = (
        shown_battles(rows.head(0 if no_text else _SHOWN), judge, found.checked)
        for rows in (lost, won)
    )
    return Comparison(
        model=target.name,
        baseline=pairs["model_b"][0],
        **found.decision._asdict(),
        gap=gap,
        low=low if isfinite(low) else None,
        high=high if isfinite(high) else None,
        win_rate=rate,
        prompts=case.prompts,
        sampling_share=case.gap.sampling_share,
        changed=likeness.changed,
        similarity=1 - likeness.distance if likeness.changed else None,
        trusted=not case.doubts,
        doubts=list(case.doubts),
        baseline_doubts=list(case.baseline_doubts),
        regressions=list(case.regressions),
        changes=found.changes,
        slices=list(slices(pairs, [*labels, target.labels, pairs])),
        largest_losses=losses,
        largest_gains=gains,
        identity=target.identity,
    )


def head_to_head_table(found: Compared) -> pl.DataFrame:
    answers = found.pairs.drop(pl.selectors.matches("^(vote|reward_[ab])$"))
    return votes_table(answers, found.pairs, found.checked)
