"""`bench`: judges side by side on RewardBench 1 or 2, RM-Bench, or human votes."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

from autoeval.bench.audit import audit
from autoeval.bench.credits import (
    IS_TIES,
    benchmark_credits,
    preference,
    style_matrix,
    vote_credits,
)
from autoeval.bench.figures import headline_figures, paired_figures, scorecard
from autoeval.bench.rewardbench import missing_subsets, section_weights
from autoeval.bench.rm_bench import DOMAINS, domain_of
from autoeval.boards.judge_board import prompt_of
from autoeval.data.arena_kinds import kinds_of
from autoeval.data.battles import draw, exchange_texts, has_text, with_ids, without_text
from autoeval.data.readers import Reader, Sources, load_votes, read_verdicts, source_names
from autoeval.data.readers.benchmarks import read_benchmark
from autoeval.data.spool import Spool, response_lengths, slices, with_text
from autoeval.errors import InputError
from autoeval.judges.base import Judge, warnings_about
from autoeval.judges.baselines import ColumnJudge
from autoeval.judges.opening import open_judges
from autoeval.method.first_try import try_judge
from autoeval.method.run import Run
from autoeval.runtime.files import replacing_together, write_record, write_slices
from autoeval.runtime.hashing import as_numbers, digest, lottery
from autoeval.runtime.spend import Meter
from autoeval.version import VERSION
from data_schemas.bench import Bench, BenchSettings, Difference, JudgeResult
from data_schemas.spend import DryRun
from pipelines.run.config import write_config
from pipelines.run.run_folder import DEFAULT_FOLDER, run_store


def bench(files: Sources, settings: BenchSettings, out: str | Path = DEFAULT_FOLDER) -> Bench:
    """Scores each judge on the same rows. Every text and score is saved in `out`."""
    out, meter, spool = Path(out), Meter(settings.spend), Spool()
    judges = open_judges(settings.judges, settings.seed, settings.judge_settings)
    _name_apart(judges)
    battles, warnings = _read(files, judges, settings, spool)
    is_benchmark = "item" in battles.columns
    with run_store(out) as store:
        write_config(files, settings, out / "bench.toml")
        for judge in judges[1:]:  # the first tries itself
            if judge.costly:
                try_judge(judge, _shown_to(judge, battles).head(1), Run(store, meter), "judge")
                judge.close()
        judged = []
        for judge in judges:
            judged.append(judge.vote(_shown_to(judge, battles), store, meter.accounts["judge"]))
            judge.close()
            warnings += _warnings(judge, judged[-1], is_benchmark)
        credits = [(benchmark_credits if is_benchmark else vote_credits)(table) for table in judged]
        results = list(map(_result, judges, judged, credits))
        result = Bench(
            **scorecard(credits[0]).model_dump(),
            benchmark=_kind(battles),
            rows=battles["item"].n_unique() if is_benchmark else int(battles["count"].sum()),
            judges=results,
            differences=list(_differences(judges, credits)),
            usage=meter.usage(),
            files=source_names(files),
            settings=settings,
            autoeval_version=VERSION,
            warnings=warnings,
        )
        provenance = result.model_dump_json(include={"files", "settings", "autoeval_version"})
        with replacing_together(out, last="bench.json") as draft:
            write_slices(_saved(judges, judged), draft / "bench-scores.parquet", provenance)
            write_record(result, draft / "bench.json")
    return result


def plan_bench(files: Sources, settings: BenchSettings, out: str | Path) -> DryRun:
    meter, spool = Meter(settings.spend), Spool()
    judges = open_judges(settings.judges, settings.seed, settings.judge_settings)
    battles, warnings = _read(files, judges, settings, spool)
    with run_store(Path(out)) as store:
        for judge in judges:
            judge.plan(battles, store, meter.accounts["judge"])
    return DryRun(usage=meter.usage(), warnings=warnings)


def _name_apart(judges: list[Judge]) -> None:
    """Two Python objects can have one name, which the saved scores would mix up."""
    names = [judge.name for judge in judges]
    for at, judge in enumerate(judges):
        if earlier := names[:at].count(judge.name):
            judge.name += f" ({earlier + 1})"


def _read(
    files: Sources, judges: list[Judge], settings: BenchSettings, spool: Spool
) -> tuple[pl.DataFrame, list[str]]:
    """Battles with `subset`, and `p_a` for which side is better."""
    columns = sorted({judge.column for judge in judges if isinstance(judge, ColumnJudge)})
    reader = Reader(settings.reading)
    battles = read_benchmark(files, reader, columns, spool)
    if battles is None:
        votes = load_votes(files, reader, names=False, keep=columns, spool=spool).table()
        votes, warnings = _decisive_votes(votes, judges)
        sample = _with_prompts(draw(votes, settings.samples, "bench", settings.seed))
        return sample, reader.warnings + warnings
    battles = battles.with_columns(
        pl.col("subset").fill_null("all"),
        count=pl.lit(1, pl.Int64),
        p_a=1 - pl.col("b_is_right") / 2,
    )
    if settings.samples:
        # The two rows of a question in Ties are sampled together.
        names = battles.select(
            pl.when(IS_TIES)
            .then(pl.col("id").str.extract(r":(.*)"))
            .otherwise(pl.col("key_a").first().over("item"))
        )
        digests = pl.Series([digest(name) for name in names.to_series()])
        unit = pl.Series(lottery(as_numbers(digests), "bench", settings.seed))
        battles = battles.with_columns(unit=unit).filter(
            pl.col("unit").rank("dense").over("subset") <= settings.samples
        )
    return battles, [*reader.warnings, *_gaps_in(battles)]


def _gaps_in(benchmark: pl.DataFrame) -> Iterator[str]:
    subsets = set(benchmark["subset"])
    if "chosen_style" in benchmark.columns:
        if (domains := set(map(domain_of, subsets))) != set(DOMAINS):
            yield (
                f"RM-Bench's domains are {', '.join(DOMAINS)}, and these rows' are "
                f"{', '.join(sorted(domains))}. So there is no overall score, and easy, normal and "
                "hard cannot be compared with published ones."
            )
    elif missing := missing_subsets(subsets):
        yield (
            f"No rows are in the subsets {', '.join(missing)}, so their sections and the overall "
            "score cannot be compared with published ones."
        )
    shortest = pl.min_horizontal(
        response_lengths(benchmark[f"conversation_{seat}"]) for seat in "ab"
    )
    wordless = map(with_text, slices(benchmark.filter(shortest == 0)))
    items = {item for rows in wordless for item in rows["item"].filter(kinds_of(rows) != "image")}
    if empty := len(items):
        yield f"An answer is empty or missing in {empty:,} of the rows. It is judged as empty text."


def _decisive_votes(votes: pl.DataFrame, judges: list[Judge]) -> tuple[pl.DataFrame, list[str]]:
    votes, warnings = with_ids(votes.filter(pl.col("p_a") != 0.5)), []
    if readers := [judge.name for judge in judges if judge.reads_text]:
        if not has_text(votes) or votes["key_a"].null_count():
            raise InputError(
                f"Some of the votes have no text for the judge {readers[0]} to read. Give votes "
                "with prompt, response_a and response_b, or a file with chosen and rejected."
            )
    elif has_text(votes) and votes["key_a"].null_count():
        votes = votes.drop("conversation_a", "conversation_b", "key_a", "key_b")
    for judge in judges:
        if seen := int((trained := judge.training_data.saw_prompt(votes)).sum()):
            votes = votes.filter(~trained)
            warnings.append(
                f"{seen:,} votes are left out: {judge.name} was trained on their prompts."
            )
    if votes.is_empty():
        raise InputError(
            "No decisive vote is left that the judges were not trained on. Give other votes."
        )
    return votes.with_columns(subset=pl.lit("all")), warnings


def _with_prompts(votes: pl.DataFrame) -> pl.DataFrame:
    """A vote with no known prompt shares its residual with no other, even in a counted row."""
    votes, unknown = votes.with_columns(prompt_key=prompt_of(votes)), pl.col("prompt_key").is_null()
    repeats = votes.select(pl.when(unknown).then("count").otherwise(1)).to_series()
    return votes[np.repeat(np.arange(votes.height), repeats.to_numpy())].with_columns(
        count=pl.when(unknown).then(1).otherwise("count"),
        prompt_key=pl.coalesce("prompt_key", pl.format("row {}", pl.int_range(pl.len()))),
    )


def _shown_to(judge: Judge, battles: pl.DataFrame) -> pl.DataFrame:
    if not isinstance(judge, ColumnJudge):
        return battles
    return battles.with_columns(
        verdict=read_verdicts(battles[f"raw.{judge.column}"].alias(judge.column))
    )


def _kind(battles: pl.DataFrame) -> str:
    if "item" not in battles.columns:
        return "human votes"
    if battles["mmrb2"].any():
        return "MMRB2"
    if "chosen_style" in battles.columns:
        return "RM-Bench"
    if battles["best_of"].any():
        return "RewardBench 2"
    return "RewardBench" if section_weights(set(battles["subset"])) else "chosen and rejected"


def _result(judge: Judge, judged: pl.DataFrame, credits: pl.DataFrame) -> JudgeResult:
    if credits.is_empty():
        judge.require("rewards")  # the file holds only Ties
    return JudgeResult(
        **scorecard(credits).model_dump(),
        judge=judge.name,
        identity=judge.identity,
        intervals={name: figure.bounds for name, figure in headline_figures(credits).items()},
        no_verdict=int(judged.filter(pl.col("vote").is_null())["count"].sum()),
        equal=int(judged.filter(preference(judged) == 0)["count"].sum()),
        audit=audit(judged.filter(pl.col("p_a") != 0.5)),
        style_matrix=style_matrix(judged),
    )


def _differences(judges: list[Judge], credits: list[pl.DataFrame]) -> Iterator[Difference]:
    for (first, ours), (second, theirs) in combinations(zip(judges, credits, strict=True), 2):
        figures = paired_figures(ours, theirs)
        name = "overall" if "overall" in figures else "accuracy"
        low, high = figures[name].difference_bounds
        yield Difference(
            first=first.name,
            second=second.name,
            figure=name,
            difference=figures[name].value,
            low=low,
            high=high,
            p_value=figures[name].p_value,
        )


def _warnings(judge: Judge, judged: pl.DataFrame, is_benchmark: bool) -> Iterator[str]:
    yield from judge.cautions
    if unjudged := judged.filter(pl.col("vote").is_null())["count"].sum():
        share = f"{unjudged:,} of these {judged['count'].sum():,} battles"
        yield f"{judge.name}: The judge gave no verdict on {share}, which count as wrong."
    for warning in warnings_about(judged.with_columns(pl.col("vote").fill_null(0.5)), "these"):
        yield f"{judge.name}: {warning}"
    if is_benchmark and (
        seen := judged.filter(judge.training_data.saw_prompt(judged))["item"].n_unique()
    ):
        yield f"{judge.name} was trained on the prompts of {seen:,} of these rows."
    if is_benchmark and "reward_a" not in judged.columns and judged.filter(IS_TIES).height:
        yield f"{judge.name} gives no rewards, so Ties and the overall score are left out."


def _saved(judges: list[Judge], judged: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """A row for each judge and comparison; in a benchmark, A is the right answer."""
    kept = (
        "^(item|id|subset|(chosen|rejected)_style|model_.|p_a|count|vote|reward_.|cut_.|flipped"
        "|conversation_.)$"
    )
    tables = (
        table.select(pl.lit(judge.name).alias("judge"), pl.col(kept))
        for judge, table in zip(judges, judged, strict=True)
    )
    for rows in slices(pl.concat(tables, how="diagonal")):
        yield _with_texts(rows) if has_text(judged[0]) else rows


def _with_texts(rows: pl.DataFrame) -> pl.DataFrame:
    a, b = (exchange_texts(rows[f"conversation_{seat}"]) for seat in "ab")
    return without_text(rows).with_columns(
        prompt=a["prompt"], response_a=a["response"], response_b=b["response"]
    )
