"""The code arena's accuracy, in five folds by prompt.

    python -m benchmarks.code_arena DATA conala
    python -m benchmarks.code_arena DATA humanevalpack

Each pair is judged by weights that were learned on the other four folds' problems.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from autoeval.data.conversations import from_series
from autoeval.data.readers import load_votes
from autoeval.judges.light.code.behaviour import Behaviour
from autoeval.judges.light.features import Featurizer
from autoeval.judges.light.scorer import LightScorer
from benchmarks.folds import cross_validate, pooled, read
from data_schemas.training import TrainSettings
from pipelines.reports.models import signals_text
from pipelines.reports.tables import table
from rm_training.dataset import TrainingSet
from rm_training.index import with_splits
from rm_training.light import fit_head
from rm_training.shards import featurize
from rm_training.weights import with_weights

DEVELOPMENT_FOLDS = 2  # conala's first two folds chose the static features

JUDGES = {
    "text alone": TrainSettings(arena="text", reserve=0),
    "text and static signals": TrainSettings(arena="code", reserve=0),
    "with --run-code": TrainSettings(arena="code", run_code=True, reserve=0),
}


def conala(data: Path) -> None:
    votes, rows = read(str(data / "code/conala/battles.parquet")), []
    for name, settings in list(JUDGES.items())[:2]:
        folds = cross_validate(votes, settings)
        parts = [pooled(folds), pooled(folds[DEVELOPMENT_FOLDS:]), *folds]
        rows.append([name, *(f"{part.accuracy:.1%}" for part in parts)])
    rows.append(["longer wins", *(f"{part.length_accuracy:.1%}" for part in parts)])
    rows.append(["decisive votes", *(part.votes for part in parts)])
    print(table(["judge", "all", "folds 3 to 5", *"12345"], rows))
    print_signals(votes, settings)


def humanevalpack(data: Path) -> None:
    problems = pl.read_ndjson(data / "code/humanevalpack/python.jsonl")
    with TemporaryDirectory() as folder:
        problems.select(
            "prompt",
            tests="test",
            response_a="canonical_solution",
            response_b="buggy_solution",
            winner=pl.lit("model_a"),  # a reward model cannot see the seats
        ).write_parquet(path := f"{folder}/votes.parquet")
        votes = read(path)
        rows = [
            [name, f"{pooled(cross_validate(votes, settings)).accuracy:.1%}"]
            for name, settings in JUDGES.items()
        ]
        print(table([f"judge, {problems.height} problems", "right beats buggy"], rows))
        print_signals(votes, JUDGES["with --run-code"])
        battles = pl.concat(load_votes([path], names=False).text_chunks())
    counts = [
        (Behaviour()(from_series(battles[f"conversation_{seat}"])) == 1).sum(axis=0)
        for seat in "ab"
    ]
    print(table(["solutions", "right", "buggy"], zip(Behaviour.signals[:4], *counts, strict=False)))


def print_signals(votes: TrainingSet, settings: TrainSettings) -> None:
    """As learned from all the votes."""
    votes = replace(votes, index=with_weights(with_splits(votes.index, settings), settings))
    featurizer = Featurizer(settings)
    shards = featurize(votes.chunks("train"), featurizer, votes.index.height)
    scorer = LightScorer(fit_head(shards, votes.index), featurizer)
    print(signals_text(scorer.signals(shard.features for shard in shards)))


if __name__ == "__main__":
    {"conala": conala, "humanevalpack": humanevalpack}[sys.argv[2]](Path(sys.argv[1]))
