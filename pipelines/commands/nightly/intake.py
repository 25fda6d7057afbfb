"""Tonight's votes: all that the source holds now, each once."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from autoeval.data.readers import Reader, load_votes
from autoeval.data.readers.filters import FILTERS
from autoeval.data.readers.repeats import REPEATS
from autoeval.data.readers.tags import Tagger
from autoeval.data.spool import Spool
from autoeval.errors import InputError, NoRows


class Intake(NamedTuple):
    battles: pl.DataFrame
    spool: Spool  # holds their text
    repeats: int
    warnings: list[str]


def take_in(files: Sequence[Path], tags: Mapping[str, Tagger], reader: Reader) -> Intake:
    spool, filters = Spool(), [*FILTERS, REPEATS]
    try:
        votes = load_votes(
            files, reader, filters, tags=tags, spool=spool, prompts=True, skip_empty=True
        )
        battles = votes.table()
    except NoRows:
        raise InputError(
            f"{files[0]} holds no vote, and no other file does. Check the export."
        ) from None
    except InputError as error:
        if not (error.setting or "").startswith("reading."):
            raise
        raise InputError(
            f"{error} In the config, such options go under [reading], as in skip_bad_rows = "
            "true, and `check` takes the config as its --mapping.",
            setting=error.setting,
        ) from error
    empty = [f"{table.name} holds no vote." for table in reader.open(files) if not table.rows_kept]
    return Intake(battles, spool, votes.dropped[REPEATS.reason], empty + votes.warnings)
