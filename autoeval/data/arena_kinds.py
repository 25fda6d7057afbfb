"""Telling text, vision, image and code battles apart."""

import polars as pl

from autoeval.data.spool import measured
from data_schemas.tables import ARENA_KIND
from data_schemas.training import ArenaKind

# A fenced block, a page, or a bare line or definition of code.
_CODE = (
    r"(?m)^\s*```|\A\s*(?i:<!doctype html|<html)"
    r"|\A\s*(?:def|class|import|from|function|const) [\w{][^\n]*[\w:{;]\s*$"
    r"|\A[^\n]*[\w\])][(\[][^\n]*[)\]]\s*\z|\A[\w.\[\]]+ ?[-+]?= ?\S[^\n]*\z"
)


def kinds_of(battles: pl.DataFrame) -> pl.Series:
    """What each battle with text looks like."""

    def parts(turns: pl.Expr) -> pl.Expr:
        return turns.list.eval(pl.element().struct.field("content").explode())

    def has(pieces: pl.Expr, kind: str, pattern: str = "") -> pl.Expr:
        part = pl.element().struct
        found = (part.field("kind") == kind) & part.field("value").str.contains(pattern)
        return pieces.list.eval(found).list.any()

    sides = [pl.col(f"conversation_{seat}") for seat in "ab"]
    responses = [side.list.last().struct.field("content") for side in sides]
    is_code = pl.all_horizontal(has(response, "text", _CODE) for response in responses)
    kind = (
        pl.when(pl.any_horizontal(has(response, "image") for response in responses))
        .then(pl.lit("image"))
        .when(pl.any_horizontal(has(parts(side), "image") for side in sides))
        .then(pl.lit("vision"))
        .when(is_code | has(parts(sides[0]), "tests"))
        .then(pl.lit("code"))
        .otherwise(pl.lit("text"))
    )
    return battles.select(kind.cast(ARENA_KIND).alias("arena")).to_series()


def holds(conversations: pl.Series, kind: str) -> pl.Series:
    """Whether each conversation has a part of that kind, such as an image."""
    kinds = pl.element().struct.field("content").explode().struct.field("kind")
    return measured(conversations, lambda text: text.list.eval(kinds == kind).list.any())


def arena_of(kinds: pl.Series) -> ArenaKind:
    """One image decides, as a judge must never be blind to it. Code takes a majority."""
    if (kinds == "image").any():
        return "image"
    if (kinds == "vision").any():
        return "vision"
    return "code" if 2 * (kinds == "code").sum() > len(kinds) else "text"
