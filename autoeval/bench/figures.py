"""A benchmark's figures with their intervals, and paired tests between judges.

Every figure is a weighted sum of credits. Its variance is the sandwich's, clustered by prompt, and
a paired test is the same calculation on the differences of two judges' credits.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtr, stdtrit

from autoeval.bench.rewardbench import Weights, overall_weights, section_weights
from autoeval.rating.bradley_terry import TAIL
from data_schemas.bench import Scorecard

_PART = ["subset", "part"]


class Figure(NamedTuple):
    value: float
    error: float
    prompts: int

    @property
    def reach(self) -> float:
        return self.error * float(stdtrit(self.prompts - 1, 1 - TAIL)) if self.prompts > 1 else 1.0

    @property
    def bounds(self) -> tuple[float, float]:
        """Wilson's interval at the effective sample size, so that 100% is never shown as sure."""
        share, z = (
            min(max(self.value, 0.0), 1.0),
            float(stdtrit(max(self.prompts - 1, 1), 1 - TAIL)),
        )
        size = (
            share * (1 - share) / self.error**2
            if self.error > 1e-12 and 0 < share < 1
            else self.prompts
        )
        centre, reach = (
            share + z**2 / (2 * size),
            z * np.sqrt(share * (1 - share) / size + z**2 / (4 * size**2)),
        )
        return float((centre - reach) / (1 + z**2 / size)), float(
            (centre + reach) / (1 + z**2 / size)
        )

    @property
    def p_value(self) -> float:
        """Of a true value of zero."""
        if self.prompts < 2 or not self.value:
            return 1.0
        return 2 * float(stdtr(self.prompts - 1, -abs(self.value) / max(self.error, 1e-300)))


def scorecard(credits: pl.DataFrame) -> Scorecard:
    figures = {name: figure.value for name, figure in headline_figures(credits).items()}
    subsets = credits["subset"].unique(maintain_order=True)
    return Scorecard(
        accuracy=figures.pop("accuracy"),
        overall=figures.pop("overall", None),
        sections=figures,
        subsets={name: _figure(credits, {name: 1.0}).value for name in subsets},
    )


def headline_figures(credits: pl.DataFrame) -> dict[str, Figure]:
    """Accuracy, the overall score if there is one, and each section."""
    subsets = set(credits["subset"])
    # A row of Ties is right when all its right answers lead; its other parts are no accuracy.
    rows = credits.filter(pl.col("part").is_in(["", "ref", "tied"]))
    pooled = rows.with_columns(subset=pl.lit(""), part=pl.lit(""), weight=1.0)
    overall = overall_weights(subsets)
    weights = ({"overall": overall} if overall else {}) | section_weights(subsets)
    figures = {name: _figure(credits, shares) for name, shares in weights.items()}
    return {"accuracy": _figure(pooled, {"": 1.0})} | figures


def paired_figures(first: pl.DataFrame, second: pl.DataFrame) -> dict[str, Figure]:
    """On the subsets that both judges could be scored on."""
    shared = pl.col("subset").is_in(list(set(first["subset"]) & set(second["subset"])))
    first, second = first.filter(shared), second.filter(shared)
    return headline_figures(first.with_columns(pl.col("credit") - second["credit"]))


def _figure(credits: pl.DataFrame, subset_weights: Weights) -> Figure:
    count, credit = pl.col("count"), pl.col("credit")
    share = count / count.sum().over(_PART)
    weight = share * pl.col("weight") * pl.col("subset").replace_strict(subset_weights)
    rows = credits.filter(pl.col("subset").is_in(list(subset_weights))).with_columns(
        share=share, weighs=weight
    )
    mean = (pl.col("share") * credit).sum().over(_PART)
    surprises = rows.select("prompt", surprise=pl.col("weighs") * (credit - mean))
    by_prompt = surprises.group_by("prompt").sum()["surprise"].sort().to_numpy()
    prompts = len(by_prompt)
    error = np.sqrt(by_prompt @ by_prompt * prompts / max(prompts - 1, 1))
    return Figure(rows.select(pl.col("weighs").dot(credit)).item(), float(error), prompts)
