"""The light reward model's accuracy on decisive votes, in five folds by prompt.

    python -m benchmarks.folds VOTES [LANGUAGE_MODEL]

Every battle is predicted once, by a model trained on the other four folds.
"""

import resource
import sys
import time
from dataclasses import replace

import polars as pl

from autoeval.judges.base import Exposure
from autoeval.judges.features import Featurizer
from autoeval.judges.light import LightScorer
from autoeval.judges.reward import RewardJudge
from autoeval.readers import iter_battles
from data_schemas.training import TrainSettings
from pipelines.reports.tables import table
from rm_training.dataset import SPLIT
from rm_training.evaluation import evaluate
from rm_training.index import index_battles, split_draws, with_arena
from rm_training.light import fit_head
from rm_training.shards import featurize
from rm_training.weights import with_weights

FOLDS = 5


def main(votes: str, language_model: str | None = None) -> None:
    data = index_battles([lambda: iter_battles([votes], names=False)])
    fold = pl.Series(split_draws(data.index, seed=0) * FOLDS).floor()
    featurizer = Featurizer(with_arena(TrainSettings(features=language_model), data.index))

    def split(test: int):
        name = pl.when(fold == test).then(pl.lit("test")).otherwise(pl.lit("train"))
        index = data.index.with_columns(split=name.cast(SPLIT))
        return replace(data, index=with_weights(index, TrainSettings()))

    started = time.process_time()
    shards = featurize(split(0).chunks("train", "test"), featurizer, data.index.height)
    reading, rows = time.process_time() - started, []
    for part in map(split, range(FOLDS)):
        started = time.process_time()
        head = fit_head(shards, part.index)
        seconds = reading + time.process_time() - started
        judge = RewardJudge("light", LightScorer(head, featurizer), {}, Exposure(), costly=False)
        found = evaluate(judge, tuple(head.offsets), part)
        figures = (found.model.accuracy, found.length.accuracy, found.model.log_loss)
        rows.append((found.decisive_votes, *figures, seconds))

    total = sum(row[0] for row in rows)
    rows.append((total, *(sum(row[0] * row[at] for row in rows) / total for at in range(1, 5))))
    lines = [
        [name, votes, f"{accuracy:.1%}", f"{length:.1%}", f"{loss:.3f}", f"{seconds:.0f}"]
        for name, (votes, accuracy, length, loss, seconds) in zip(
            [*"12345", "all"], rows, strict=True
        )
    ]
    print(table(["fold", "votes", "accuracy", "longer wins", "log loss", "CPU seconds"], lines))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
