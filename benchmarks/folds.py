"""The light reward model's accuracy on decisive votes, in five folds by prompt.

    python -m benchmarks.folds VOTES [LANGUAGE_MODEL]

Every battle is predicted once, by a model trained on the other four folds. The arena is recognised
from the votes, and a user's image is part of the prompt.
"""

import resource
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from autoeval.data.readers import load_votes
from autoeval.judges.light.features import Featurizer
from autoeval.judges.light.scorer import LightScorer
from autoeval.judges.reward import RewardJudge
from data_schemas.training import TrainSettings
from pipelines.reports.tables import table
from rm_training.dataset import SPLIT, TrainingSet
from rm_training.evaluation import evaluate
from rm_training.index import index_battles, split_draws, with_arena
from rm_training.light import fit_head
from rm_training.shards import featurize
from rm_training.weights import with_weights

FOLDS = 5


class Fold(NamedTuple):
    votes: int
    accuracy: float
    length_accuracy: float
    log_loss: float
    seconds: float


def read(votes: str) -> TrainingSet:
    return index_battles([lambda: load_votes([votes], names=False).text_chunks()])


def cross_validate(
    data: TrainingSet, settings: TrainSettings, tested_on: TrainingSet | None = None
) -> list[Fold]:
    """`tested_on` holds the same battles, altered, to be judged in their place."""
    fold = pl.Series(split_draws(data.index, seed=0) * FOLDS).floor()
    featurizer = Featurizer(with_arena(settings, data.index))

    def split(test: int) -> TrainingSet:
        name = pl.when(fold == test).then(pl.lit("test")).otherwise(pl.lit("train"))
        index = data.index.with_columns(split=name.cast(SPLIT))
        return replace(data, index=with_weights(index, settings))

    started = time.process_time()
    shards = featurize(split(0).chunks("train", "test"), featurizer, data.index.height)
    reading, folds = time.process_time() - started, []
    for part in map(split, range(FOLDS)):
        started = time.process_time()
        head = fit_head(shards, part.index)
        seconds = reading + time.process_time() - started
        judge = RewardJudge("light", LightScorer(head, featurizer), {})
        found = evaluate(judge, tuple(head.offsets), replace(tested_on or data, index=part.index))
        figures = (found.model.accuracy, found.length.accuracy, found.model.log_loss)
        folds.append(Fold(found.decisive_votes, *figures, seconds))
    return folds


def pooled(folds: Sequence[Fold]) -> Fold:
    votes = [fold.votes for fold in folds]
    return Fold(sum(votes), *np.average([fold[1:] for fold in folds], axis=0, weights=votes))


def main(votes: str, language_model: str | None = None) -> None:
    folds = cross_validate(read(votes), TrainSettings(features=language_model))
    lines = [
        [name, votes, f"{accuracy:.1%}", f"{length:.1%}", f"{loss:.3f}", f"{seconds:.0f}"]
        for name, (votes, accuracy, length, loss, seconds) in zip(
            [*"12345", "all"], [*folds, pooled(folds)], strict=True
        )
    ]
    print(table(["fold", "votes", "accuracy", "longer wins", "log loss", "CPU seconds"], lines))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
