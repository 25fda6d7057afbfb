"""Files of models' release dates."""

from datetime import datetime
from pathlib import Path

from autoeval.errors import InputError
from autoeval.readers.cells import read_names, read_times
from autoeval.readers.formats import open_table
from autoeval.readers.sources import expand_sources


def read_release_dates(source: str | Path) -> dict[str, datetime]:
    """Each model's release, in UTC and without a zone, like the `time` of a battle."""
    dates: dict[str, datetime] = {}
    for table in map(open_table, expand_sources([source])):
        model, released = table.require("model"), table.require("released")
        for chunk in table.chunks([model, released]):
            times = read_times(chunk, released)
            chunk.refuse(times.is_null(), released, "Give the date, or remove the row.")
            for index, (name, time) in enumerate(zip(read_names(chunk, model), times, strict=True)):
                if dates.setdefault(name, time) != time:
                    raise InputError(
                        f"{chunk.place(index)}: {name} was released on {time}, but an earlier row "
                        f"says {dates[name]}. Keep one of the two."
                    )
    return dates
