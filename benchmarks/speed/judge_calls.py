"""The judge's calls for a calibration, beside release 0.1.0's, and what the saving costs in width.

Each judge is a function, and so counts as costly. It replays Skywork's or GPT-4's verdicts on real
votes, or the light model's rewards of Arena-Hard's answers. The calls are those of `pack`. The
intervals are of a backtest by family, against those from the release's 500 battles an incumbent.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import pipelines
from autoeval import open_judge
from benchmarks.backtests import BATTLES, RECORDED
from benchmarks.speed import Row
from benchmarks.speed.commands import RELEASE, run_command
from data_schemas import BacktestSettings, PackSettings

SEEDS, MOST_CALLS, MOST_WIDTH = range(3), 1 / 3, 1.05


class Replay:
    """Each response is its reward in brackets, and then what makes it a distinct answer."""

    version = "1"

    def __call__(self, chats: list[list[dict]]) -> list[float]:
        # A control may shuffle the words.
        return [float(re.findall(r"\((.+?)\)", chat[-1]["content"])[0]) for chat in chats]


def _cases(data: Path, folder: Path) -> Iterator[tuple[str, Path, dict[str, str]]]:
    row = pl.int_range(pl.len())
    for column, file in RECORDED.items():
        lead = pl.col(column).replace_strict({"model_a": 3, "model_b": -3}, default=0)
        votes = pl.read_parquet(data / file).drop_nulls(column)
        votes.select(
            "model_a",
            "model_b",
            "winner",
            prompt=pl.format("Prompt {}", row),
            response_a=pl.format("({}) a", lead),
            response_b=pl.format("({}) b", -lead),
        ).write_parquet(path := folder / f"{column}.parquet")
        yield f"{column}'s verdicts", path, {}
    answers = pl.read_parquet(data / "answers/arena-hard-answers.parquet")
    answers = answers.filter(pl.col("response") != "$ERROR$")
    pipelines.train([data / BATTLES], folder / "light")
    rewards = open_judge(str(folder / "light")).rewards(*answers.select("prompt", "response"))
    response = pl.format("({}) {}", pl.Series(rewards).round(3), row)
    answers.with_columns(response=response).write_parquet(path := folder / "answers.parquet")
    yield "light model's rewards", data / "votes/arena2024-counts.parquet", {"answers": str(path)}


def _figures(votes: Path, out: Path, **settings: object) -> tuple[float, ...]:
    settings |= {"judge": Replay(), "resemblance": False, "split": "family"}
    found = pipelines.backtest([votes], BacktestSettings(samples=500, **settings), out).calibrated
    return found.half_width, found.mae, found.coverage


def _calls(votes: Path, **settings: object) -> int:
    with TemporaryDirectory() as folder:
        asked = PackSettings(judge=Replay(), **settings)
        manifest = pipelines.pack([votes], Path(folder) / "pack", asked, Path(folder) / "run")
        return manifest.usage["calibration"].requests


def rows(data: Path) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, votes, more in _cases(data, folder):
            options = ["--out=pack", *(f"--{key}={value}" for key, value in more.items())]
            command = "pack", votes, *options, "--judge=python:builtins:len", "--dry-run", "--json"
            plan = json.loads(run_command(*command, tree=RELEASE, folder=folder)[1])
            theirs = plan["usage"]["calibration"]["requests"]
            ours = np.mean([_calls(votes, seed=seed, **more) for seed in SEEDS])
            share, calls = ours / theirs, (f"{ours:,.0f}", f"0.1.0: {theirs:,}")
            yield Row(f"calibration calls, {name}", *calls, share, "a third", share <= MOST_CALLS)
            few, all_500 = (
                np.mean(
                    [
                        _figures(votes, folder, seed=seed, calibration_samples=size, **more)
                        for seed in SEEDS
                    ],
                    axis=0,
                )
                for size in (0, 500)
            )
            shown = (
                "±{:.1f}, error {:.1f}, coverage {:.0%}".format(*one) for one in (few, all_500)
            )
            ratio = few[0] / all_500[0]
            yield Row("  its intervals", *shown, ratio, f"{MOST_WIDTH}x", ratio <= MOST_WIDTH)
