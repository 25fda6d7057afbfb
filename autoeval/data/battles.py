"""Turning and drawing from battle tables in ways that ignore row order and seats."""

from collections.abc import Collection
from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from autoeval.data.conversations import from_series, text_of
from autoeval.runtime.hashing import as_numbers, digest, lottery

_SIDED = ("model", "conversation", "key", "style", "reward", "cut")
_CHANCES_OF_A = r"^(p_a|vote|verdict(\..*)?)$"


def has_text(battles: pl.DataFrame) -> bool:
    return "key_a" in battles.columns


def without_text(battles: pl.DataFrame) -> pl.DataFrame:
    return battles.drop("conversation_a", "conversation_b", strict=False)


def exchange_texts(conversations: pl.Series) -> pl.DataFrame:
    """The last `prompt` and `response` of each conversation, for tables that people read."""
    rows = [[text_of(turn) for turn in turns[-2:]] for turns in from_series(conversations)]
    return pl.DataFrame(rows, schema={"prompt": pl.String, "response": pl.String}, orient="row")


def single_turn(battles: pl.DataFrame) -> pl.DataFrame:
    """The battles whose two responses saw the same context."""
    return battles.filter(turns=1) if has_text(battles) else battles


def swap_seats(battles: pl.DataFrame) -> pl.DataFrame:
    """The same battles with A and B exchanged."""
    changes = [
        pl.col(f"{name}_{old}").alias(f"{name}_{new}")
        for name in _SIDED
        for old, new in ("ab", "ba")
        if f"{name}_a" in battles.columns
    ]
    changes.append((1 - pl.col(_CHANCES_OF_A)).name.keep())
    if "outcome" in battles.columns:
        changes.append(pl.col("outcome").replace({"a": "b", "b": "a"}))
    return battles.with_columns(changes)


def both_ways(battles: pl.DataFrame) -> pl.DataFrame:
    """Each battle twice, once from the point of view of each side."""
    return pl.concat([battles, swap_seats(battles)])


def involves(models: Collection[str]) -> pl.Expr:
    return pl.any_horizontal(pl.col("model_a", "model_b").is_in(list(models))).fill_null(False)


def models_in(battles: pl.DataFrame) -> set[str]:
    return {name for seat in ("model_a", "model_b") for name in battles[seat].unique().drop_nulls()}


def votes_by_model(battles: pl.DataFrame) -> dict[str, int]:
    seats = pl.concat(battles.select(model=f"model_{seat}", count="count") for seat in "ab")
    return dict(seats.group_by("model").sum().iter_rows())


def facing(battles: pl.DataFrame, model: str) -> pl.DataFrame:
    """A model's battles against others, with that model in seat A."""
    own = both_ways(battles.filter(involves([model])))
    return own.filter(pl.col("model_a") == model, pl.col("model_b") != model)


def first_seen(battles: pl.DataFrame) -> dict[str, datetime]:
    """The time of each model's first vote, for those that have a dated one."""
    if "time" not in battles.columns:
        return {}
    seats = pl.concat(battles.select("time", model=f"model_{seat}") for seat in "ab")
    return dict(seats.drop_nulls().group_by("model").agg(pl.col("time").min()).iter_rows())


def with_ids(battles: pl.DataFrame) -> pl.DataFrame:
    """Adds `battle`: a 64-bit hash of what was compared, whatever the seats and the human vote."""
    parts = [name for name in ("model", "key") if f"{name}_a" in battles.columns]
    shared = [name for name in ("prompt_id", "verdict") if name in battles.columns]
    seats = [f"{name}_{seat}" for name in parts for seat in "ab"]

    def content(table: pl.DataFrame) -> pl.Series:
        # Rounded, because 1 - (1 - p) is not always p.
        fields = table.select(*seats, *shared).with_columns(pl.col(pl.Float64).round(9))
        joined = pl.concat_str(pl.all().cast(pl.String).fill_null(""), separator="\0")
        return fields.select(joined).to_series()

    names = battles.select(pl.min_horizontal(content(battles), content(swap_seats(battles))))
    distinct = names.to_series().unique()
    numbers = as_numbers(pl.Series([digest(name) for name in distinct], dtype=pl.String))
    return battles.with_columns(
        battle=names.to_series().replace_strict(distinct, numbers, return_dtype=pl.UInt64)
    )


def tickets(battles: pl.DataFrame, *salt: object) -> NDArray[np.float64]:
    """A uniform draw for each row; rows that are the same battle get different ones."""
    repeat = pl.int_range(pl.len(), dtype=pl.UInt64).over("battle")
    return lottery(battles["battle"].to_numpy() + battles.select(repeat).to_numpy()[:, 0], *salt)


def shuffled(battles: pl.DataFrame, *salt: object) -> pl.DataFrame:
    """A row for each vote, in a random order that follows from the content and the salt.

    Rows must already be seated by content, as `facing` does.
    """
    counted = battles.sort(name for name in ("battle", "p_a") if name in battles.columns)
    rows = np.repeat(np.arange(counted.height), counted["count"].to_numpy())
    order = np.argsort(tickets(counted.select("battle")[rows], *salt), kind="stable")
    return counted[rows[order]].with_columns(count=pl.lit(1, pl.Int64))


def draw(battles: pl.DataFrame, size: int | None, *salt: object) -> pl.DataFrame:
    """`size` of the votes at random, or all for None. A larger draw holds the smaller one."""
    if size is None or battles["count"].sum() <= size:
        return battles
    return shuffled(battles, *salt).head(size)
