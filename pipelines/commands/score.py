"""`score`: a reward for each row of a file of prompts and responses."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from autoeval.data.arena_kinds import holds
from autoeval.data.battles import exchange_texts
from autoeval.data.conversations import exchange
from autoeval.data.readers import Reader, Sources, as_sources
from autoeval.data.readers.answers import answers_table, open_answers
from autoeval.data.readers.table import Table
from autoeval.data.spool import Spool, measured, slices
from autoeval.judges.opening import open_judge
from autoeval.judges.reward import RewardJudge
from autoeval.judges.trained import TrainedJudge
from autoeval.runtime.files import replacing_together, write_record, write_slices
from data_schemas.judges import JudgeSettings
from data_schemas.reading import ReadSettings
from data_schemas.rewards import Reward, Rewards
from pipelines.run.answers import load_answers
from pipelines.run.run_folder import run_store


def score(
    answers: Sources,
    judge: Any,
    out: str | Path | None = None,
    settings: JudgeSettings | None = None,
    reading: ReadSettings | None = None,
) -> Rewards:
    """Rewards in the file's order. Only the gap between two answers to one prompt means anything.

    With `out`, rewards are kept there as they arrive, and saved beside the texts.
    """
    scorer = open_judge(judge, settings=settings)
    scorer.require("rewards")
    assert isinstance(scorer, RewardJudge)
    reader, spool, answers = Reader(reading), Spool(), as_sources(answers)
    table = _in_their_rows(
        load_answers(answers, reader, spool=spool), open_answers(answers, reader), spool
    )
    with run_store(None if out is None else Path(out)) as store:
        scored = scorer.rewards(table.filter(~pl.col("failed")), store)
        scorer.close()
        table = table.join(
            scored.select("row", "reward", "cut"), on="row", how="left", maintain_order="left"
        ).with_columns(pl.col("cut").fill_null(False))
        counts = {
            "are empty or failed calls, and have no reward": table["failed"].sum(),
            "got no grade from the judge, and have no reward": scored["reward"].null_count(),
            "were too long to be read whole": table["cut"].sum(),
            **dict(_of_another_kind(scored, scorer)),
        }
        result = Rewards(
            rewards=list(_records(table)),
            judge=scorer.identity,
            warnings=reader.warnings
            + scorer.cautions
            + [f"{n:,} of {table.height:,} answers {why}." for why, n in counts.items() if n],
        )
        if out is not None:
            saved = map(_with_texts, slices(table))
            provenance = result.model_dump_json(include={"judge"})
            with replacing_together(Path(out), last="rewards.json") as draft:
                write_slices(saved, draft / "rewards.parquet", provenance)
                write_record(result, draft / "rewards.json")
    return result


def _records(table: pl.DataFrame) -> Iterator[Reward]:
    """They are all that grows with the file, so they share their names and their set of fields."""
    fields, shared = set(Reward.model_fields), cache(lambda name: name)
    for model, prompt, reward, cut in table.select(*Reward.model_fields).iter_rows():
        yield Reward.model_construct(
            fields, model=shared(model), prompt_id=shared(prompt), reward=reward, cut=cut
        )


def _with_texts(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select("model", "prompt_id", *exchange_texts(rows["conversation"]), "reward", "cut")


def _in_their_rows(answers: pl.DataFrame, files: Sequence[Table], spool: Spool) -> pl.DataFrame:
    """A skipped row stays as a failed answer, so that rewards still line up with the file."""
    good = pl.Series(
        [row not in file.bad_rows for file in files for row in range(1, file.rows + 1)]
    )
    places = (good.cum_sum().cast(pl.Int64) - 1).set(~good, answers.height)
    skipped = spool.keep(answers_table([exchange("", "")]))
    kept = pl.concat([answers, skipped]).drop("context_key", "prompt_key")
    return kept[places].with_row_index("row")


def _of_another_kind(answers: pl.DataFrame, judge: RewardJudge) -> Iterator[tuple[str, int]]:
    """A judge gives a reward even where the image that it looks for is not there."""
    if not isinstance(judge, TrainedJudge) or answers.is_empty():
        return
    turns, arena = answers["conversation"], judge.card.settings.arena
    if arena not in ("image", "vision"):
        return
    drawn = measured(turns, lambda text: holds(text.list.tail(1), "image"))
    if arena == "image":
        yield "are not images, which is what this judge was trained on", int((~drawn).sum())
    else:
        lacking = ~holds(turns, "image") | drawn
        why = "are not text about an image, which is what this judge was trained on"
        yield why, int(lacking.sum())
