"""The shortlist of docs/results.md: five models are left out of a pack, and shortlisted from it.

The README shows the first of them ranked alone, and the two of one lineage compared.

python -m benchmarks.shortlist DATA_FOLDER
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import pipelines
from autoeval.runtime.hashing import digest
from data_schemas.board import Anchor, RatingSettings

ANCHOR = Anchor(model="mixtral-8x7b-instruct-v0.1", score=1114)  # that of Arena's own board


def main(data: Path, folder: Path) -> None:
    def autoeval(*arguments: object) -> None:
        started = time.monotonic()
        command = [sys.executable, "-m", "pipelines", *map(str, arguments)]
        subprocess.run(command, cwd=folder, check=True)
        print(f"({arguments[0]} took {time.monotonic() - started:.1f} s)\n", flush=True)

    all_votes = data / "votes/arena2024-counts.parquet"
    answers = pl.read_parquet(data / "answers/arena-hard-answers.parquet")
    five = sorted(set(answers["model"]) - {ANCHOR.model}, key=digest)[:5]  # not chosen by result
    absent = ~pl.col("model_a").is_in(five) & ~pl.col("model_b").is_in(five)
    pl.read_parquet(all_votes).filter(absent).write_parquet(folder / "votes.parquet")
    answers.filter(~pl.col("model").is_in(five)).write_parquet(folder / "incumbents.parquet")
    for model in five:
        answers.filter(model=model).write_parquet(folder / f"{model}.parquet")

    autoeval("train", data / "text/arena2023-battles.parquet", "--out", "judge")
    autoeval(
        "pack",
        "votes.parquet",
        "--answers",
        "incumbents.parquet",
        "--judge",
        "judge",
        "--out",
        "pack",
    )
    size = sum(file.stat().st_size for file in (folder / "pack").iterdir())
    print(f"The pack takes {size / 1e6:.1f} MB.\n", flush=True)
    targets = [f"--target=file:{model}.parquet" for model in five]
    anchor = f"--anchor={ANCHOR.model}={ANCHOR.score}"
    autoeval("rank", "pack", targets[0], anchor, "--out", "one")
    autoeval("rank", "pack", *targets, anchor, "--out", "five")
    earlier, later = (
        f"file:{model}.parquet" for model in sorted(five) if "gemini-1.5-pro" in model
    )
    autoeval("compare", "pack", "--baseline", earlier, "--target", later, "--out", "two")
    for row in pipelines.leaderboard([all_votes], RatingSettings(anchor=ANCHOR)).models:
        if row.model in five:
            print(f"live: {row.model} {row.score:.0f}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
