"""Columns of dates and times."""

from datetime import UTC, datetime
from functools import cached_property

import polars as pl

from autoeval.data.readers.cells import decimals
from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.table import Table
from autoeval.errors import InputError

_TIME = pl.Datetime("us")
_DAYS = ("%Y-%m-%d", "%d %B %Y", "%B %d %Y")
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f%#z", "%H:%M%#z")
# Not 25-05-29, whose year may be first.
_YEAR_LAST = r"^(\d\d?)(?:[-/.] ?(\d\d?)[-/.] ?(\d{4})|[/.](\d\d?)[/.](\d\d))(?:,? |T|$)"
# In these years no number can be taken for two of seconds, milli-, micro- and nanoseconds, and
# durations and spreadsheet day numbers are not taken for any.
_EARLIEST, _LATEST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (2000, 2200))


class TimeColumn:
    def __init__(self, table: Table, column: str) -> None:
        self._table, self.column = table, column

    def read(self, chunk: Chunk) -> pl.Series:
        """Times in UTC, which is also assumed where no zone is given. An empty cell is null."""
        cells = chunk.series(self.column)
        if isinstance(cells.dtype, pl.Datetime | pl.Date):
            times = cells.cast(pl.Datetime("us", "UTC")).dt.replace_time_zone(None)
            far = ~times.dt.epoch("s").is_between(0, _LATEST)
            reason = f"{self.column} is before 1970 or after 2199. Check its unit."
            chunk.refuse_rows(dict.fromkeys(far.arg_true(), reason))
            return times
        if cells.dtype.is_numeric():
            cells = numbers = cells.cast(pl.Float64).fill_nan(None)
        else:
            cells = chunk.text(self.column).replace(["NA", "NaT"], None)  # R's and pandas'
            numbers = decimals(cells)
        times = _from_epoch(numbers)
        if times.null_count() > cells.null_count():
            times = times.fill_null(_from_text(self._year_first(chunk.text(self.column))))
        chunk.refuse(
            times.is_null() & cells.is_not_null(),
            self.column,
            "Expected a time such as 2025-05-29 or 2025-05-29T14:48:41Z, or Unix seconds or "
            "milliseconds. If this column holds something else, rename it.",
        )
        return times

    def _year_first(self, text: pl.Series) -> pl.Series:
        if text.str.contains(_YEAR_LAST).any():
            order = "${2}${4}-${1}" if self._day_is_first else "${1}-${2}${4}"
            text = text.str.replace(_YEAR_LAST, "<${3}${5}-" + order + " ")
            # A short year that has not come is more likely a day, as in 25/05/29.
            short = text.str.extract(r"^<(\d\d)-").cast(pl.Int16, strict=False)
            text = text.set((short > datetime.now(UTC).year % 100).fill_null(False), None)
            text = text.str.replace(r"^<(\d\d)-", "20$1-").str.strip_prefix("<")
        return text

    @cached_property
    def _day_is_first(self) -> bool:
        """One day after the 12th settles it for the whole column."""
        if order := self._table.settings.date_order:
            return order == "day-first"
        scanned = self._table.scan([self.column], self._leading_numbers, self._table.bulk_rows)
        dates = pl.concat(scanned).filter(pl.col("first") != pl.col("second"))
        day_first, month_first = (
            dates[place].is_between(13, 31).any() for place in ("first", "second")
        )
        if dates.height and day_first == month_first:
            raise InputError(
                f"{self._table.name}: the dates in {self.column} are ambiguous, as "
                f"{dates['text'][0]!r} may have its day or its month first"
                f"{', and the file has both kinds' * day_first}. Give --date-order day-first or "
                "month-first, or write the year first.",
                setting="reading.date_order",
            )
        return day_first

    def _leading_numbers(self, chunk: Chunk) -> pl.DataFrame:
        parts = pl.col("text").str.extract_groups(_YEAR_LAST).struct
        return (
            pl.DataFrame({"text": chunk.text(self.column)})
            .with_columns(
                first=parts[0].cast(pl.Int8, strict=False),
                second=pl.coalesce(parts[1], parts[3]).cast(pl.Int8, strict=False),
            )
            .unique(["first", "second"], keep="first", maintain_order=True)
        )


def _from_epoch(numbers: pl.Series) -> pl.Series:
    number = pl.first()
    microseconds = pl.coalesce(
        pl.when((number / unit).is_between(_EARLIEST, _LATEST)).then(number * (1e6 / unit))
        for unit in (1, 1e3, 1e6, 1e9)
    )
    return numbers.to_frame().select(microseconds.round().cast(pl.Int64).cast(_TIME)).to_series()


def _from_text(text: pl.Series) -> pl.Series:
    text = (
        text.str.replace(r"^(20\d\d)(\d\d)(\d\d)$", "$1-$2-$3")
        .str.replace(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ]|$)", "$1-$2-$3 ")
        .str.replace(r"^[[:alpha:]]+day,? |^[[:alpha:]]{3}, ", "")
        .str.replace(r"^(\d\d?)[- ]([[:alpha:]]+)[- ](\d\d)(?: |$)", "$1 $2 20$3 ")
        .str.replace(r"^(\d\d?)[- ]([[:alpha:]]+),?[- ](\d{4})(?:,? |$)", "$1 $2 $3 ")
        .str.replace(r"^([[:alpha:]]+)\.? (\d\d?),? (\d{4})(?:,? |$)", "$1 $2 $3 ")
        .str.replace(r" ?(Z|UTC|GMT)$", "")
        .str.replace(r" $", " 00:00")
    )
    text = text.set(~text.str.contains(r"^\d{4}-| \d{4} ").fill_null(False), None)
    times = pl.Series([None], dtype=_TIME).new_from_index(0, len(text))
    for form in (f"{day} {clock}" for day in _DAYS for clock in _CLOCKS):
        if times.null_count() == text.null_count():
            break
        parsed = text.str.to_datetime(form, time_unit="us", strict=False)
        times = times.fill_null(parsed.dt.replace_time_zone(None))
    return times
