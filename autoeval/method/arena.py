"""What a target is placed against: human votes, and a pool of battles for the judge."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from autoeval.data.battles import has_text, involves, models_in, with_ids, without_text
from autoeval.data.conversations import from_series, text_columns
from autoeval.data.spool import SLICE_ROWS, Spool, measured
from autoeval.data.style import with_style
from autoeval.errors import InputError
from autoeval.runtime.hashing import digest
from data_schemas.board import RatingSettings
from data_schemas.messages import Conversation

_PAIRINGS = 4  # each recorded answer meets up to twice this many others


@dataclass(frozen=True)
class Arena:
    """Both tables have `battle` ids, and style counts if the board controls for style.

    Attributes:
        votes: The human votes, without their text.
        pool: The battles that a judge may be shown. Those that people voted on have `p_a`.
        published: The board that the votes stand in for, if there are none.
    """

    votes: pl.DataFrame
    pool: pl.DataFrame
    published: Mapping[str, float] | None = None

    @classmethod
    def of(
        cls, battles: pl.DataFrame, settings: RatingSettings, answers: pl.DataFrame | None = None
    ) -> Self:
        """The pool is the recorded answers, paired, or else the voted battles themselves."""
        battles = _identified(battles, settings)
        pool = battles.drop("outcome").filter(pl.col("model_a") != pl.col("model_b"))
        pool = pool.drop_nulls("verdict") if "verdict" in pool.columns else pool
        arena = cls(without_text(battles), pool.drop_nulls("key_a") if has_text(pool) else pool)
        return arena if answers is None else arena.replaying(answers, settings)

    def replaying(self, answers: pl.DataFrame, settings: RatingSettings) -> Self:
        return replace(self, pool=_identified(_paired(answers, models_in(self.votes)), settings))

    def with_first_turns(self, settings: RatingSettings, spool: Spool) -> Self:
        """Adds the opening of each longer conversation, where both sides saw the same context."""
        longer = self.pool.filter(pl.col("turns") > 1).drop("^style_[ab]$")
        openings = pl.concat(spool.keep(_openings(rows)) for rows in longer.iter_slices(SLICE_ROWS))
        openings = _identified(openings, settings).select(self.pool.columns)
        return replace(self, pool=pl.concat([self.pool, openings]))

    def coded(self) -> Self:
        """With each model's name looked up once, for work that goes through the tables often."""
        seats = pl.col("model_a", "model_b").cast(pl.Categorical)
        return replace(
            self, votes=self.votes.with_columns(seats), pool=self.pool.with_columns(seats)
        )

    def without(self, models: Collection[str]) -> Self:
        """As if those models had never been released."""
        votes, pool = (table.filter(~involves(models)) for table in (self.votes, self.pool))
        return replace(self, votes=votes, pool=pool)


def _identified(battles: pl.DataFrame, settings: RatingSettings) -> pl.DataFrame:
    return with_ids(with_style(battles) if settings.style_control else battles)


def _openings(battles: pl.DataFrame) -> pl.DataFrame:
    a, b = (
        [turns[: _first_response(turns) + 1] for turns in from_series(battles[f"conversation_{s}"])]
        for s in "ab"
    )
    alike = [one[:-1] == other[:-1] for one, other in zip(a, b, strict=True)]
    return battles.with_columns(text_columns(a, b)).filter(alike)


def _first_response(turns: Conversation) -> int:
    roles = [turn.role for turn in turns]
    return roles.index("assistant", roles.index("user"))


def _paired(answers: pl.DataFrame, on_board: set[str]) -> pl.DataFrame:
    """Battles between answers to one context: each meets its neighbours on a shuffled ring."""
    usable = answers.filter(pl.col("model").is_in(on_board), ~pl.col("failed"))
    usable = usable.with_columns(turns=measured(usable["conversation"], _count_turns))
    places = pl.Series(map(digest, usable.select("model", "key").iter_rows()), dtype=pl.String)
    ring = usable.sort(places).with_columns(
        place=pl.int_range(pl.len()).over("context_key"), size=pl.len().over("context_key")
    )
    step, place, size = pl.col("step"), pl.col("place"), pl.col("size")
    side_a = (
        ring.join(pl.DataFrame({"step": range(1, _PAIRINGS + 1)}), how="cross")
        # Halfway round, both ends would pick each other.
        .filter((2 * step < size) | ((2 * step == size) & (place < step)))
        .select(
            "context_key",
            "prompt_key",
            "turns",
            pl.col(r"^tag\..*$"),
            pl.col("model", "conversation", "key").name.suffix("_a"),
            place=(place + step) % size,
        )
    )
    side_b = ring.select(
        "context_key", "place", pl.col("model", "conversation", "key").name.suffix("_b")
    )
    pairs = side_a.join(side_b, on=["context_key", "place"], maintain_order="left").filter(
        pl.col("model_a") != pl.col("model_b")
    )
    if pairs.is_empty():
        named = ", ".join(answers["model"].drop_nulls().unique().sort().head(5)) or "no model"
        raise InputError(
            f"No two models of the votes answer the same prompt in the answers, which name "
            f"{named}. The answers need a `model` column with the names that the votes use."
        )
    return pairs.drop("context_key", "place").with_columns(count=pl.lit(1, pl.Int64))


def _count_turns(conversations: pl.Series) -> pl.Series:
    return conversations.list.eval(pl.element().struct.field("role") == "user").list.sum()
