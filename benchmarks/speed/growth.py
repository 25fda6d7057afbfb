"""Whole commands on the usual input and on ten times as much: time may grow twelvefold.

The peer of each row is the same command on the usual input.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.speed import Row
from benchmarks.speed.commands import Cost, run_command

TIMES, MOST_GROWTH = 10, 12
TARGET_FILE = "new.parquet"

_RANK = ("--target", f"file:{TARGET_FILE}")
CASES = {
    "rank, length judge": ("rank", "battles", *_RANK, "--judge", "length"),
    "rank, default judge": ("rank", "battles", *_RANK),
    "train": ("train", "battles"),
    "backtest, default judge": ("backtest", "battles"),
    "backtest, recorded verdicts": ("backtest", "votes", "--judge", "column:skywork"),
}


def write_inputs(data: Path, folder: Path, times: int) -> dict[str, int]:
    """Writes `times` copies of the battles and of the votes, and returns their numbers of rows."""
    battles = pl.read_parquet(data / "text/arena2023-battles.parquet").drop("id")
    # A mark at the end of each text keeps any cache from serving one copy with another's work.
    texts = pl.col("prompt", "response_a", "response_b")
    copies = [battles.with_columns(texts + f" ({copy})") for copy in range(times)]
    votes = _with_verdicts(data)
    tables = {"battles": pl.concat(copies), "votes": pl.concat([votes] * times)}
    for name, table in tables.items():
        table.write_parquet(folder / f"{name}.parquet")
    answers = copies[0].select("prompt", response=pl.col("response_a") + " I hope this helps.")
    answers.unique("prompt", keep="first").write_parquet(folder / TARGET_FILE)
    return {name: table.height for name, table in tables.items()}


def _with_verdicts(data: Path) -> pl.DataFrame:
    """Every vote of 2025, with Skywork's verdict on as many of each kind as it judged."""
    votes, judged = (
        pl.read_parquet(data / f"votes/arena2025-{name}.parquet") for name in ("votes", "skywork")
    )
    # The verdicts' file seats the models in the order of their names.
    swapped = pl.col("winner").replace({"model_a": "model_b", "model_b": "model_a"})
    votes = votes.select(
        model_a=pl.min_horizontal("model_a", "model_b"),
        model_b=pl.max_horizontal("model_a", "model_b"),
        winner=pl.when(pl.col("model_a") > pl.col("model_b")).then(swapped).otherwise("winner"),
    )
    kind, nth = votes.columns, pl.int_range(pl.len()).over(votes.columns)
    votes, judged = votes.with_columns(nth=nth), judged.with_columns(nth=nth)
    return votes.join(judged, on=[*kind, "nth"], how="left", maintain_order="left").drop("nth")


def measure(case: str, folder: Path) -> Cost:
    verb, votes, *options = CASES[case]
    with TemporaryDirectory() as out:
        return run_command(verb, f"{votes}.parquet", *options, "--out", out, folder=folder)[0]


def rows(data: Path, times: int = TIMES) -> Iterator[Row]:
    with TemporaryDirectory() as usual, TemporaryDirectory() as large:
        sizes = [write_inputs(data, Path(usual), 1), write_inputs(data, Path(large), times)]
        for case, (_, table, *_) in CASES.items():
            before, after = measure(case, Path(usual)), measure(case, Path(large))
            growth, most = after.seconds / before.seconds, MOST_GROWTH * times / TIMES
            yield Row(
                f"{case}, {sizes[1][table]:,} {table}",
                str(after),
                f"on {sizes[0][table]:,}: {before}",
                growth,
                f"at most {most:g}x",
                growth <= most,
            )
