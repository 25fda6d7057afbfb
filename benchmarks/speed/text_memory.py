"""`score`, `bench` and style control on ten times the text: memory may grow by half.

The peer of each row is release 0.1.0 on the same two files. Each command meets one format with ten
times the rows and another with texts ten times as long, so that the case takes only minutes.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl
from polars.testing import assert_frame_equal

from benchmarks.speed import ROOT, Row, require_agreement
from benchmarks.speed.commands import RELEASE, Cost, run_python

TIMES, MOST_GROWTH = 10, 1.5

_TEXTS = pl.col("^(prompt|response(_.)?|chosen|rejected)$")


def write_messages(votes: pl.DataFrame, file: Path) -> None:
    """As Parquet in the layout of Arena's releases, where each side is a list of messages."""
    prompt = pl.struct(role=pl.lit("user"), content="prompt")
    for side in "ab":
        response = pl.struct(role=pl.lit("assistant"), content=f"response_{side}")
        votes = votes.with_columns(pl.concat_list(prompt, response).alias(f"conversation_{side}"))
    votes.drop("prompt", "response_a", "response_b").write_parquet(file)


_WRITERS = {
    "parquet": pl.DataFrame.write_parquet,
    "messages.parquet": write_messages,
    "jsonl": pl.DataFrame.write_ndjson,
    "csv": pl.DataFrame.write_csv,
}
# `length` gives no rewards, so `score` gets the same rule as a function.
_PROGRAM = """
from pipelines.cli import main
def lengths(chats): return [len(chat[-1]["content"]) for chat in chats]
lengths.version = "1"
main()
"""


class Work(NamedTuple):
    command: str
    file: str
    figures: Callable[[dict], list[float | None]]
    tolerance: float
    saved: str | None = None


def _bench_figures(result: dict) -> list[float | None]:
    (judge,) = result["judges"]
    bounds = [bound for interval in judge["intervals"].values() for bound in interval]
    return [result["rows"], judge["accuracy"], *bounds, *judge["audit"].values()]


_BENCH = "bench --judge length --out out"
WORKS = {
    "score": Work(
        "score --judge python:__main__:lengths --out out",
        "answers/arena-hard-answers.parquet",
        lambda result: [row["reward"] for row in result["rewards"]],
        0,
        "rewards.parquet",
    ),
    "bench": Work(
        _BENCH, "bench/rewardbench.parquet", _bench_figures, 1e-9, "bench-scores.parquet"
    ),
    "bench on votes": Work(
        _BENCH, "text/arena2023-battles.parquet", _bench_figures, 1e-9, "bench-scores.parquet"
    ),
    "style control": Work(
        "leaderboard --style-control --keep-all-votes",
        "text/arena2023-battles.parquet",
        lambda result: [row["score"] for row in result["models"]],
        0.01,
    ),
}


def more_rows(table: pl.DataFrame) -> pl.DataFrame:
    """A mark at the end of each text keeps one copy from being served with another's work."""
    return pl.concat(table.with_columns(_TEXTS + f" ({copy})") for copy in range(TIMES))


def longer_texts(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(_TEXTS.repeat_by(TIMES).list.join("\n"))


CASES = [
    ("score", "parquet", more_rows),
    ("score", "csv", longer_texts),
    ("bench", "jsonl", more_rows),
    ("bench on votes", "parquet", longer_texts),
    ("style control", "csv", more_rows),
    ("style control", "jsonl", longer_texts),
    ("style control", "messages.parquet", more_rows),
]


def measure(work: Work, file: Path, tree: Path) -> tuple[Cost, pl.Series, pl.DataFrame]:
    """With the result's figures, and the table that it saved."""
    verb, *options = work.command.split()
    if tree == RELEASE and "--keep-all-votes" in options:  # it drops none
        options.remove("--keep-all-votes")
    with TemporaryDirectory() as folder:
        arguments = "-c", _PROGRAM, verb, file, *options, "--json"
        cost, output = run_python(*arguments, tree=tree, folder=Path(folder))
        saved = pl.read_parquet(Path(folder, "out", work.saved)) if work.saved else pl.DataFrame()
    return cost, pl.Series(work.figures(json.loads(output)), dtype=pl.Float64), saved


def compared(name: str, table: pl.DataFrame, kind: str) -> tuple[Cost, Cost]:
    work = WORKS[name]
    with TemporaryDirectory() as folder:
        _WRITERS[kind](table, file := Path(folder, f"input.{kind}"))
        ours, figures, saved = measure(work, file, ROOT)
        theirs, expected, expected_table = measure(work, file, RELEASE)
    gap = (figures.fill_null(-1) - expected.fill_null(-1)).abs().to_numpy().max()
    require_agreement(f"{len(figures):,} figures of {name}", gap, work.tolerance)
    assert_frame_equal(saved, expected_table)
    return ours, theirs


def rows(data: Path) -> Iterator[Row]:
    for name, kind, grown in CASES:
        usual = pl.read_parquet(data / WORKS[name].file)
        before, after = compared(name, usual, kind), compared(name, grown(usual), kind)
        sides = list(zip(before, after, strict=True))
        growths = [large.gigabytes / small.gigabytes for small, large in sides]
        ours, theirs = (f"{small.gigabytes:.2f} GB, then {large}" for small, large in sides)
        yield Row(
            f"{name}, {usual.height:,} rows of {kind}, then {grown.__name__.replace('_', ' ')}",
            ours,
            f"release 0.1.0: {theirs}, or {growths[1]:.1f} times",
            growths[0],
            f"under {MOST_GROWTH:g}x",
            growths[0] < MOST_GROWTH,
        )
