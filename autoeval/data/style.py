"""What style control measures in a response: its length and its markdown."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from autoeval.data.spool import measured
from autoeval.errors import InputError
from data_schemas.board import StyleFeature

FEATURES: tuple[StyleFeature, ...] = get_args(StyleFeature)

# Scripts that put no spaces between words. Each of their characters is about a token.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_TOKEN = rf"[\w--[{UNSPACED}]]+|\S"
_CACHED_ROWS = 1 << 14
_CODE_BLOCK = r"(?s)```.*?(?:```|\z)"
_MARKDOWN = {
    "headers": r"(?m)^ {0,3}#{1,6}[ \t]+\S",
    "bold": r"\*\*[^*\s](?:[^*\n]*[^*\s])?\*\*|__[^_\s](?:[^_\n]*[^_\s])?__",
    "lists": r"(?m)^[ \t]*(?:[-*+]|[0-9]+[.)])[ \t]+\S",
}


def style_counts(texts: pl.Series) -> pl.DataFrame:
    """A column for each feature. Code blocks count toward length, but hold no markdown.

    Length counts words, punctuation marks, and single characters of scripts without spaces.
    """
    text = pl.col("text")
    return (
        texts.cast(pl.String)
        .fill_null("")
        .to_frame("text")
        .with_columns(prose=text.str.replace_all(_CODE_BLOCK, ""))
        .select(
            length=text.str.count_matches(_TOKEN),
            **{name: pl.col("prose").str.count_matches(mark) for name, mark in _MARKDOWN.items()},
        )
        .cast(pl.Int64)
    )


def with_style(battles: pl.DataFrame) -> pl.DataFrame:
    """Adds `style_a` and `style_b`, or raises if a row has no text."""
    battles = with_known_style(battles)
    for style in ("style_a", "style_b"):
        missing = battles[style].null_count() if style in battles else battles.height
        if missing or style not in battles:
            raise InputError(
                f"Style control needs the responses' text, but {missing:,} of {battles.height:,} "
                "rows have none. Use votes with text, or turn style control off."
            )
    return battles


def with_known_style(battles: pl.DataFrame) -> pl.DataFrame:
    """Each side's counts, summed over the assistant's messages. Null in a row without text."""
    for side in "ab":
        style, conversation = f"style_{side}", f"conversation_{side}"
        if style not in battles and conversation in battles:
            counts = measured(battles[conversation], _assistant_counts).to_struct(style)
            battles = battles.with_columns(pl.when(pl.col(conversation).is_not_null()).then(counts))
    return battles


def style_gaps(battles: pl.DataFrame, features: Sequence[StyleFeature]) -> NDArray[np.float64]:
    """Rows x features: (A - B) / (A + B) of each count, and 0 where neither side has any."""
    battles = with_style(battles)
    gaps = np.empty((len(features), battles.height))
    for gap, feature in zip(gaps, features, strict=True):
        a, b = (battles[f"style_{side}"].struct.field(feature).to_numpy() for side in "ab")
        for first in range(0, len(gap), _CACHED_ROWS):
            rows = slice(first, first + _CACHED_ROWS)
            own, other = a[rows].astype(np.float64), b[rows].astype(np.float64)
            np.divide(own - other, np.maximum(own + other, 1), out=gap[rows])
    return gaps.T


def _assistant_counts(conversations: pl.Series) -> pl.DataFrame:
    parts = (
        conversations.to_frame("turn")
        .with_row_index()
        .explode("turn")
        .unnest("turn")
        .filter(pl.col("role") == "assistant")
        .explode("content")
        .unnest("content")
        .filter(pl.col("kind") == "text")
    )
    rows, counts = parts["index"].to_numpy(), style_counts(parts["value"])
    return pl.DataFrame(
        {name: np.bincount(rows, counts[name], len(conversations)) for name in FEATURES}
    ).cast(pl.Int64)
