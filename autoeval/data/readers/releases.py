"""Files of models' release dates."""

from datetime import datetime
from pathlib import Path

from autoeval.data.readers.cells import read_names
from autoeval.data.readers.formats import open_table
from autoeval.data.readers.names import Names
from autoeval.data.readers.sources import expand_sources
from autoeval.data.readers.times import TimeColumn
from autoeval.errors import InputError
from data_schemas.reading import ReadSettings


def read_release_dates(
    source: str | Path, settings: ReadSettings | None = None
) -> dict[str, datetime]:
    """Each model's release, in UTC and without a zone, like the `time` of a battle."""
    dates, today = dict[str, datetime](), Names(settings or ReadSettings())
    for path in expand_sources([source]):
        table = open_table(path, settings)
        model, released = table.require("model"), TimeColumn(table, table.require("released"))
        for chunk in table.chunks([model, released.column]):
            times, names = released.read(chunk), map(today, read_names(chunk, model))
            chunk.refuse(times.is_null(), released.column, "Give the date, or remove the row.")
            for index, (name, time) in enumerate(zip(names, times, strict=True)):
                if dates.setdefault(name, time) != time:
                    raise InputError(
                        f"{chunk.place(index)}: {name} was released on {time}, but an earlier row "
                        f"says {dates[name]}. Keep one of the two."
                    )
    return dates
