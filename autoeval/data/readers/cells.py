"""Columns of names, ids and numbers, checked and converted without a Python loop."""

import polars as pl

from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.limits import MOST_COUNT


def read_names(chunk: Chunk, column: str, *, categorical: bool = False) -> pl.Series:
    names = chunk.categories(column) if categorical else chunk.text(column)
    chunk.refuse(names.is_null(), column, "Name the model, or remove the row.")
    return names


def read_labels(chunk: Chunk, column: str) -> pl.Series:
    """Ids and the like, as text. pandas writes the id 12 as 12.0 once another row has none."""
    labels = chunk.text(column)
    return labels.str.replace(r"^(\d+)\.0$", "$1") if labels.str.ends_with(".0").any() else labels


def decimals(text: pl.Series) -> pl.Series:
    """With a decimal point or comma. Null for what is no number."""
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def read_whole_numbers(chunk: Chunk, column: str, least: int) -> pl.Series:
    cells = chunk.series(column)
    if not cells.dtype.is_integer():
        # 12.0 is how pandas writes 12, but 12.000 is twelve thousand in much of the world.
        cells = chunk.text(column).str.replace(r"[.,]00?$", "").str.replace_all(r"\s(\d{3})", "$1")
    numbers = cells.cast(pl.Int64, strict=False)
    if cells.dtype == pl.String and numbers.has_nulls():  # R writes 100000 as 1e+05
        powers = cells.str.extract(r"^([\d.]+[eE]\+?\d+)$").cast(pl.Float64, strict=False)
        whole = powers.cast(pl.Int64, strict=False)
        numbers = numbers.fill_null(whole.set((whole != powers).fill_null(False), None))
    advice = f"Expected a whole number, from {least} to a trillion, in plain digits."
    chunk.refuse(~numbers.is_between(least, MOST_COUNT).fill_null(False), column, advice)
    return numbers
