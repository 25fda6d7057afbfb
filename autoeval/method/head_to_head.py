"""A target's answers against the baseline's to the same prompts, and the judge's preference."""

from collections.abc import Callable

import numpy as np
import polars as pl

from autoeval.data.battles import exchange_texts
from autoeval.method.losses import IS_OWN_FAILURE
from autoeval.rating import POINTS_PER_LOGIT, Z
from data_schemas.comparison import WinRate

_MOST_SPACES = 8  # more are padding
_SIDE = ("conversation_a", "key_a", "status", "truncated", "lost")
_BOTH_ANSWER = (pl.col("status") == "ok") & (pl.col("status_b") == "ok")


def spaced_like(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """Saving a file may trim an answer, or end it with a line break. It is still the same one."""
    one, other = (exchange_texts(side["conversation_a"])["response"] for side in (ours, theirs))
    sizes = [text.str.len_chars().cast(pl.Int64) for text in (one, other)]
    same = (one.str.strip_chars() == other.str.strip_chars()) & (sizes[0] > 0)
    same &= (sizes[0] - sizes[1]).abs() <= _MOST_SPACES
    return ours.with_columns(
        theirs[name].zip_with(same, ours[name]) for name in ("conversation_a", "key_a")
    )


def side_by_side(ours: pl.DataFrame, theirs: pl.DataFrame, baseline: str) -> pl.DataFrame:
    """A row for each prompt, from two models' answers in the same battles.

    The baseline takes seat B, and its other columns end in _b. `lost` marks an own failure.
    """
    one, other = (
        side.unique("context_key", keep="first", maintain_order=True).with_columns(
            lost=IS_OWN_FAILURE
        )
        for side in (ours, theirs)
    )
    seated = other.select(pl.col(name).alias(f"{name.removesuffix('_a')}_b") for name in _SIDE)
    return one.with_columns(*seated, model_b=pl.lit(baseline), count=pl.lit(1, pl.Int64))


def answered(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.filter(_BOTH_ANSWER)


def with_votes(pairs: pl.DataFrame, voting: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """Equal answers tie, and to give none is to lose. `vote` is null where a call failed."""
    equal = pl.col("key_a") == pl.col("key_b")
    judged = voting(answered(pairs).filter(~equal)).select(
        "context_key", pl.col("^(vote|reward_[ab])$")
    )
    pairs = pairs.join(judged, "context_key", how="left", maintain_order="left")
    is_known = (pl.col("lost") | (pl.col("status") == "ok")) & (
        pl.col("lost_b") | (pl.col("status_b") == "ok")
    )
    by_default = 0.5 + (pl.col("lost_b").cast(pl.Int8) - pl.col("lost").cast(pl.Int8)) / 2
    vote = pl.when(_BOTH_ANSWER & ~equal).then("vote").when(is_known).then(by_default)
    return pairs.with_columns(vote=vote)


def win_rate(pairs: pl.DataFrame) -> WinRate:
    """The interval is Agresti and Coull's idea, one more win and loss, so a sweep has a width."""
    votes = pairs["vote"].drop_nulls().to_numpy()
    if not len(votes):
        return WinRate(value=0.5, low=0, high=1)
    if (pairs["key_a"] == pairs["key_b"]).all() and (votes == 0.5).all():
        return WinRate(value=0.5, low=0.5, high=0.5)
    value, padded = votes.mean(), np.r_[votes, 0, 1]
    reach = Z * padded.std(ddof=1) / np.sqrt(len(padded))
    low, high = np.clip([padded.mean() - reach, padded.mean() + reach], [0, value], [value, 1])
    return WinRate(value=value, low=low, high=high)


def in_points(rate: WinRate, prompts: int) -> tuple[float, float | None, float | None]:
    """The gap that a win rate stands for, and its bounds. A sweep counts as if it had one tie."""

    def points(share: float) -> float:
        return float(POINTS_PER_LOGIT * np.log(share / (1 - share)))

    least = 0.5 / (prompts + 1)
    low, high = (points(bound) if 0 < bound < 1 else None for bound in (rate.low, rate.high))
    return points(min(max(rate.value, least), 1 - least)), low, high
