"""The figures on images in docs/results.md.

python -m benchmarks.visual_arenas DATA_FOLDER [agiqa] [generators] [flickr8k]
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from autoeval.data.conversations import from_series, text_columns
from autoeval.data.images import image_digest, images_in, with_images
from benchmarks import backtests
from benchmarks.folds import Fold, cross_validate, pooled, read
from data_schemas.training import TrainSettings
from rm_training.dataset import TrainingSet

AGIQA = "image/agiqa/battles.parquet"
FLICKR = "vision/flickr8k/battles.parquet"
UNTOUCHED = 3  # the features and priors were chosen on the later folds alone

HEADER = ["case", "votes", "accuracy", "folds 1 to 3", "each fold", "log loss"]


def row(case: str, folds: list[Fold]) -> list[str]:
    whole, each = pooled(folds), ", ".join(f"{100 * fold.accuracy:.1f}" for fold in folds)
    accuracies = (f"{part.accuracy:.1%}" for part in (whole, pooled(folds[:UNTOUCHED])))
    return [case, f"{whole.votes:,}", *accuracies, each, f"{whole.log_loss:.3f}"]


def shuffled(data: TrainingSet) -> TrainingSet:
    """The same battles, with each image replaced throughout by another one."""
    battles = pl.concat(data.stream())
    sides = [from_series(battles[f"conversation_{seat}"]) for seat in "ab"]
    images = {part for side in sides for own in side for part in images_in(own)}
    ring = sorted(images, key=image_digest)
    ring = [ring[at] for at in np.random.default_rng(0).permutation(len(ring))]
    other = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    altered = text_columns(*([with_images(own, other.get) for own in side] for side in sides))
    return replace(data, stream=lambda: iter([altered]))


def agiqa(data: Path) -> Iterator[list[str]]:
    yield HEADER
    yield row("agiqa", cross_validate(read(str(data / AGIQA)), TrainSettings()))


def generators(data: Path) -> Iterator[list[str]]:
    yield backtests.HEADER
    yield from backtests.rows("agiqa", backtests.backtest(data / AGIQA))


def flickr8k(data: Path) -> Iterator[list[str]]:
    true, settings = read(str(data / FLICKR)), TrainSettings()
    false = shuffled(true)
    yield HEADER
    yield row("flickr8k", cross_validate(true, settings))
    yield row("images shuffled in the test", cross_validate(true, settings, false))
    yield row("images shuffled in training too", cross_validate(false, settings))


def main(data: str, *chosen: str) -> None:
    parts = {part.__name__: part for part in (agiqa, generators, flickr8k)}
    for name in chosen or parts:
        header, *rows = parts[name](Path(data))
        for cells in (header, ["---"] * len(header), *rows):
            print("|", " | ".join(cells), "|")
        print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
