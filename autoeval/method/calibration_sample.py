"""Which of the incumbents' battles a costly judge is asked about, and when it has seen enough.

A calibration's error is the judge's lasting error about a model, plus the sampling error of each
incumbent's judge score. Calls shrink only the second, so they stop once it is small beside the
first: early for a judge that is steadily wrong, and late for one that is right on average.
"""

from math import ceil

import numpy as np
import polars as pl
from scipy.special import stdtrit

from autoeval.boards.incumbents import Incumbents
from autoeval.data.battles import draw
from autoeval.judges.base import Judge
from autoeval.rating import TAIL, Floats
from autoeval.rating.line import MIN_INCUMBENTS
from autoeval.runtime.hashing import lottery
from data_schemas.pack import Survey

FIRST_SAMPLE, LARGEST_SAMPLE = 60, 500  # of each incumbent, unless the user sets a number

_GROWTH = 1.2, 2.0  # of a sample from round to round: a small one says little of what is needed
_MOST_WIDENING = 1.04
_MOST_EXCESS = 0.2  # of the variance. Pooled with other signals, a judge's is not taken out


def drawn(battles: pl.DataFrame, size: int, seed: int) -> pl.DataFrame:
    """That many of each model in seat A."""
    each = battles.partition_by("model_a")
    return pl.concat(draw(own, size, "calibration", seed) for own in each)


def drawn_thriftily(battles: pl.DataFrame, judge: Judge, size: int, seed: int) -> pl.DataFrame:
    """As `drawn`, with every other battle that the same calls decide."""
    order = pl.Series(lottery(battles["battle"].to_numpy(), "calibration", seed))
    paid = (
        battles.select("model_a", "battle", "key_a", "key_b")
        .sort(order)
        .unique(["model_a", "battle"], keep="first", maintain_order=True)
        .filter(pl.int_range(pl.len()).over("model_a") < size)
    )
    if "rewards" not in judge.abilities:
        return battles.join(paid, "battle", "semi", maintain_order="left")
    keys = pl.concat([paid["key_a"], paid["key_b"]]).implode()
    return battles.filter(pl.all_horizontal(pl.col("key_a", "key_b").is_in(keys)))


def size_needed(
    survey: Survey,
    incumbents: Incumbents,
    judge: Judge,
    size: int,
    shown: pl.DataFrame,
    pool: pl.DataFrame,
) -> tuple[int, float]:
    """The next round's size, which is `size` itself if more would narrow an interval by little.

    Also the share of the judge scores' variance that LARGEST_SAMPLE would remove.
    """
    models = [model for model in incumbents.established if model in survey.readings]
    held_out = [model for model in models if model not in survey.known]
    models = held_out if len(held_out) >= MIN_INCUMBENTS else models
    if len(models) < MIN_INCUMBENTS:
        return LARGEST_SAMPLE, 0.0
    scores, variances, _ = np.transpose([survey.readings[model] for model in models])
    human = incumbents.human_scores(models)[0]
    seen, available = (_calls_about(models, judge, battles) for battles in (shown, pool))

    def sampling(larger: int) -> float:
        return float(np.mean(variances * np.maximum(size / larger, seen / available)))

    # The residual variance over the squared slope. It is capped, as noise may be hiding skill.
    (spread, shared), (_, human_spread) = np.cov(scores, human)
    error = spread * min(1.0, spread * human_spread / max(shared**2, 1e-9) - 1)
    now, least = sampling(size), sampling(LARGEST_SAMPLE)
    at_best, freedom = max(error - now, 0.0) + least, (len(models) - 2) / 3  # many are relatives

    def is_enough(size: int) -> bool:
        """The line takes the excess out of its variance, at a cost in degrees of freedom."""
        excess = (sampling(size) - least) / max(at_best, 1e-9)
        wider, narrowest = stdtrit([freedom / (1 + excess) ** 2, freedom], 1 - TAIL)
        return bool(excess <= _MOST_EXCESS and wider <= _MOST_WIDENING * narrowest)

    first, last = (min(ceil(size * growth), LARGEST_SAMPLE) for growth in _GROWTH)
    return next(filter(is_enough, [size, *range(first, last)]), last), 1 - least / now if now else 0


def _calls_about(models: list[str], judge: Judge, battles: pl.DataFrame) -> Floats:
    """A reward model errs anew about each answer, and a judge of pairs about each battle."""
    asked = pl.col("key_a" if "rewards" in judge.abilities else "battle")
    counts = dict(battles.group_by("model_a").agg(asked.n_unique()).iter_rows())
    return np.array([counts[model] for model in models])
