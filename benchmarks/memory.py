"""Peak memory of `autoeval train` on 100,000 and on 1,000,000 short simulated battles.

python -m benchmarks.memory [OPTIONS FOR TRAIN]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.speed.commands import run_command

FILE_BATTLES = 50_000


def write_battles(folder: Path, size: int) -> None:
    random = np.random.default_rng(0)
    folder.mkdir()
    for start in range(0, size, FILE_BATTLES):
        good = random.integers(1, 6, (2, FILE_BATTLES))
        models = random.permuted(np.tile(np.arange(20), (FILE_BATTLES, 1)), axis=1).T
        a_wins = random.random(FILE_BATTLES) < expit(good[0] - good[1])
        columns = {
            "prompt": [f"Question {start + row}?" for row in range(FILE_BATTLES)],
            "winner": np.where(a_wins, "model_a", "model_b"),
        }
        for side, seat in enumerate("ab"):
            columns[f"model_{seat}"] = [f"m{model}" for model in models[side]]
            columns[f"response_{seat}"] = ["good " * n + "poor " * (6 - n) for n in good[side]]
        pl.DataFrame(columns).write_parquet(folder / f"{start}.parquet")


def main(options: list[str]) -> None:
    for size in (100_000, 1_000_000):
        with TemporaryDirectory() as folder:
            votes, out = Path(folder) / "votes", Path(folder) / "model"
            write_battles(votes, size)
            cost, _ = run_command("train", votes, "--out", out, *options)
        print(f"{size:,} battles: {cost}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
