"""`rank`: new models on the human board."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from autoeval.battles import exchange_texts, has_text, involves
from autoeval.board import fit_board, leaderboard, rank_spread
from autoeval.errors import InputError
from autoeval.files import write_record, write_table
from autoeval.judges.base import Judge
from autoeval.judges.baselines import ColumnJudge
from autoeval.rank import RankedTarget, rank_target
from autoeval.targets import Target, open_target
from autoeval.version import VERSION
from data_schemas.board import BoardRow
from data_schemas.placement import Ranking, RankSettings, TargetReport, TargetRow
from pipelines.inputs import Inputs
from pipelines.run_folder import DEFAULT_FOLDER, run_store

RANKING_FILE = "ranking.json"
VOTES_FILE = "votes.parquet"


def rank(
    votes: Sequence[str | Path], settings: RankSettings, out: str | Path = DEFAULT_FOLDER
) -> Ranking:
    """Places each target on the board of the human votes.

    Every response, reward and vote is kept in `out`, and a call that was cut short goes on from
    there.
    """
    out = Path(out)
    targets = _open_targets(settings)
    inputs = Inputs.read(votes, settings)
    _check_can_judge_targets(inputs)
    human = leaderboard(inputs.arena.votes, settings.rating)
    board = fit_board(inputs.arena.votes, settings.rating.model_copy(update={"ci": "sandwich"}))

    rows: dict[str, BoardRow] = {row.model: row for row in human.models}
    reports, tables, warnings = [], [], [*human.warnings, *inputs.warnings]
    with run_store(out) as store:
        for target in targets:
            judge, refit = inputs.judge_knowing(~involves([target.name]), store)
            ranked = rank_target(target, inputs.arena, judge, refit, board, settings, store)
            rows[target.name] = _row(target, ranked)
            reports.append(_report(target, judge, ranked))
            tables.append(_votes_table(ranked))
            warnings += [*ranked.reference.warnings, *ranked.placement.warnings]
            warnings += _warnings(reports[-1], inputs.named_judge, judge)
        ranking = Ranking(
            models=_ranked(list(rows.values())),
            targets=reports,
            votes=[str(source) for source in votes],
            settings=settings,
            autoeval_version=VERSION,
            warnings=list(dict.fromkeys(warnings)),
        )
        provenance = ranking.model_dump_json(exclude={"models", "warnings"})
        write_table(pl.concat(tables), out / VOTES_FILE, provenance)
        write_record(ranking, out / RANKING_FILE)
    return ranking


def _open_targets(settings: RankSettings) -> list[Target]:
    targets = [open_target(target) for target in settings.targets]
    name, uses = Counter(target.name for target in targets).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{uses} targets are called {name!r}. Give each its own --name.")
    return targets


def _check_can_judge_targets(inputs: Inputs) -> None:
    if isinstance(inputs.named_judge, ColumnJudge):
        raise InputError(
            f"{inputs.named_judge.name} holds verdicts on past battles, and cannot judge a new "
            "model's answers. Use it with `backtest`, and give `rank` another judge."
        )
    if not has_text(inputs.arena.pool):
        raise InputError(
            "The votes have no prompts for a target to answer. Give the incumbents' responses with "
            "--answers, or votes with prompt, response_a and response_b."
        )


def _row(target: Target, ranked: RankedTarget) -> TargetRow:
    placement, soft_votes = ranked.placement, int(ranked.judged["count"].sum())
    uncalibrated = ranked.reference.judge_board is None and placement.source == "autoeval"
    return TargetRow(
        **placement.headline.model_dump(),
        model=target.name,
        rank=0,
        best_rank=0,
        worst_rank=0,
        votes=ranked.human_votes + (0 if placement.source == "human" else soft_votes),
        source=placement.source,
        note="Not calibrated: this is the incumbents' mean." if uncalibrated else None,
        arena=placement.arena,
        soft_votes=soft_votes,
        human_votes=ranked.human_votes,
    )


def _ranked(rows: list[BoardRow]) -> list[BoardRow]:
    ranks = rank_spread(
        np.array([row.score for row in rows]),
        np.array([-np.inf if row.low is None else row.low for row in rows]),
        np.array([np.inf if row.high is None else row.high for row in rows]),
    )
    rows = [
        row.model_copy(update={"rank": rank, "best_rank": best, "worst_rank": worst})
        for row, (rank, best, worst) in zip(rows, np.transpose(ranks).tolist(), strict=True)
    ]
    return sorted(rows, key=lambda row: (row.rank, row.model))


def _report(target: Target, judge: Judge, ranked: RankedTarget) -> TargetReport:
    answered, judged, count = ranked.answered, ranked.judged, pl.col("count")
    cut = pl.any_horizontal(pl.lit(False), pl.col("^cut_[ab]$"))
    return TargetReport(
        model=target.name,
        settings=target.settings,
        identity=target.identity,
        judge=judge.identity,
        battles=int(answered["count"].sum()),
        prompts=answered["prompt_key"].n_unique(),
        statuses=dict(answered.group_by("status").agg(count.sum()).sort("status").iter_rows()),
        truncated=int(judged.filter("truncated")["count"].sum()),
        cut_by_judge=int(judged.filter(cut)["count"].sum()),
        win_rate=judged.select(count.dot("vote") / count.sum()).item(),
        calibration=ranked.reference.report,
    )


def _votes_table(ranked: RankedTarget) -> pl.DataFrame:
    """Every sampled battle, with the target as model A and `vote` as P(A wins)."""
    verdicts = ranked.judged.select("battle", pl.col("^(vote|reward_[ab])$")).unique("battle")
    table = ranked.answered.join(verdicts, on="battle", how="left", maintain_order="left")
    side_a, side_b = (exchange_texts(table[f"conversation_{seat}"]) for seat in "ab")
    return table.select(
        "model_a",
        "model_b",
        side_b["prompt"],
        side_a["response"].alias("response_a"),
        side_b["response"].alias("response_b"),
        pl.col("^(reward_[ab]|vote)$"),
        pl.col("count", "status", "truncated", "reasoning", "error"),
        context=pl.col("conversation_b").list.slice(0, pl.col("conversation_b").list.len() - 1),
    )


def _warnings(report: TargetReport, named_judge: Judge | None, judge: Judge) -> Iterator[str]:
    name, battles = report.model, report.battles
    if name in judge.exposure.models:
        yield (
            f"{name} was in the judge's training data, so the judge may know its voice and the "
            "estimate is not that of a new model. Its human votes are not combined with it."
        )
    elif named_judge and name in named_judge.exposure.models:
        yield f"{name} was in the judge's training data, so the judge was refitted without it."
    if lost := {status: n for status, n in report.statuses.items() if status != "ok"}:
        causes = ", ".join(f"{status}: {n}" for status, n in lost.items())
        yield f"{name} has no answer in {sum(lost.values())} of {battles} battles ({causes})."
    if report.truncated:
        yield (
            f"{report.truncated} of {name}'s {battles} answers reached the token limit and were "
            "judged unfinished, which lowers its score. Raise --max-tokens to let them end."
        )
    if report.cut_by_judge:
        yield f"{report.cut_by_judge} of {name}'s {battles} battles were cut to fit the judge."
