"""Columns of names, ids, whole numbers and times, checked and converted without a Python loop."""

from datetime import UTC, datetime

import polars as pl

from autoeval.readers.chunk import Chunk

_TIME = pl.Datetime("us")
_ZONE = "%#z"
_CLOCKS = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M")
# In these years no number can be taken for two of seconds, milli-, micro- and nanoseconds, and
# durations, spreadsheet day numbers and 20240131 are not taken for any.
_EARLIEST, _LATEST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (2000, 2200))


def read_names(chunk: Chunk, column: str, *, categorical: bool = False) -> pl.Series:
    names = chunk.categories(column) if categorical else chunk.text(column)
    chunk.refuse(names.is_null(), column, "Name the model, or remove the row.")
    return names


def read_labels(chunk: Chunk, column: str) -> pl.Series:
    """Ids and the like, as text. pandas writes the id 12 as 12.0 once another row has none."""
    labels = chunk.text(column)
    return labels.str.replace(r"^(\d+)\.0$", "$1") if labels.str.ends_with(".0").any() else labels


def read_whole_numbers(chunk: Chunk, column: str, least: int) -> pl.Series:
    cells = chunk.series(column)
    if not cells.dtype.is_integer():
        # 12.0 is how pandas writes 12, but 12.000 is twelve thousand in much of the world.
        cells = chunk.text(column).str.replace(r"[.,]00?$", "")
    numbers = cells.cast(pl.Int64, strict=False)
    advice = f"Expected a whole number, {least} or more, in plain digits."
    chunk.refuse(numbers.is_null() | (numbers < least), column, advice)
    return numbers


def read_times(chunk: Chunk, column: str) -> pl.Series:
    """Times in UTC, which is also assumed where no zone is given. An empty cell is null."""
    cells = chunk.series(column)
    if isinstance(cells.dtype, pl.Datetime | pl.Date):
        return cells.cast(pl.Datetime("us", "UTC")).dt.replace_time_zone(None)
    if cells.dtype.is_numeric():
        cells = cells.cast(pl.Float64).fill_nan(None)
        times = _from_epoch(cells)
    else:
        cells = chunk.text(column)
        times = _from_epoch(
            cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        )
        if times.null_count() > cells.null_count():
            times = times.fill_null(_from_iso(cells))
    chunk.refuse(
        times.is_null() & cells.is_not_null(),
        column,
        "Expected a time with the year first, such as 2025-05-29 or 2025-05-29T14:48:41Z, or Unix "
        "seconds or milliseconds. If this column holds something else, rename it.",
    )
    return times


def _from_epoch(numbers: pl.Series) -> pl.Series:
    number = pl.first()
    microseconds = pl.coalesce(
        pl.when((number / unit).is_between(_EARLIEST, _LATEST)).then(number * (1e6 / unit))
        for unit in (1, 1e3, 1e6, 1e9)
    )
    return numbers.to_frame().select(microseconds.round().cast(pl.Int64).cast(_TIME)).to_series()


def _from_iso(text: pl.Series) -> pl.Series:
    text = (
        text.str.replace(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ]|$)", "$1-$2-$3 ")
        .str.replace(r" ?(Z|UTC)$", "")
        .str.replace(r" $", " 00:00")
    )
    text = text.set(~text.str.contains(r"^\d{4}-").fill_null(False), None)  # 01-02-03 is ambiguous
    times = pl.Series([None], dtype=_TIME).new_from_index(0, len(text))
    for clock in (*_CLOCKS, *(clock + _ZONE for clock in _CLOCKS)):
        if times.null_count() > text.null_count():
            parsed = text.str.to_datetime(clock, time_unit="us", strict=False)
            times = times.fill_null(parsed.dt.replace_time_zone(None))
    return times
