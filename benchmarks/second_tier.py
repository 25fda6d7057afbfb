"""The light head with and without a frozen language model, on the same sample of the data.

    python -m benchmarks.second_tier DATA_FOLDER BATTLES REPLAY_PROMPTS

Both samples are the first so many in the order of the prompts' MD5.
"""

import hashlib
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import pipelines
from benchmarks import backtests, folds
from data_schemas.training import TrainSettings

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def shuffled(path: Path) -> pl.DataFrame:
    table = pl.read_parquet(path)
    order = pl.Series([hashlib.md5(prompt.encode()).hexdigest() for prompt in table["prompt"]])
    return table.sort(order, maintain_order=True)


def main(data: Path, folder: Path, battles: int, prompts: int) -> None:
    votes, answers = folder / "votes.parquet", folder / "answers.parquet"
    shuffled(data / backtests.BATTLES).head(battles).write_parquet(votes)
    recorded = shuffled(data / "answers/arena-hard-answers.parquet")
    sample = recorded["prompt"].unique(maintain_order=True).head(prompts).to_list()
    recorded.filter(pl.col("prompt").is_in(sample)).write_parquet(answers)
    for name, features in (("light", None), ("second tier", LANGUAGE_MODEL)):
        folds.main(str(votes), features)
        judge = str(folder / name)
        pipelines.train([votes], judge, TrainSettings(features=features))
        # The features are cached by now, so every battle can be judged.
        settings = {"judge": judge, "calibration_samples": battles}
        counts = data / "votes/arena2024-counts.parquet"
        results = {
            "held out": backtests.backtest(votes, **settings),
            "replay": backtests.backtest(
                counts, answers=str(answers), resemblance=False, **settings
            ),
        }
        for case, result in results.items():
            print(" | ".join(backtests.row(name, case, result.calibrated)), flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch), int(sys.argv[2]), int(sys.argv[3]))
