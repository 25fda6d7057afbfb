"""Users' files, as the tables of `data_schemas.tables`."""

from autoeval.data.readers.answers import read_answers
from autoeval.data.readers.model_tables import read_board, read_release_dates
from autoeval.data.readers.outcomes import read_verdicts
from autoeval.data.readers.prompts import read_prompts
from autoeval.data.readers.reader import Reader
from autoeval.data.readers.sources import Sources, as_sources, expand_sources, source_names
from autoeval.data.readers.votes import load_votes

__all__ = [
    "Reader",
    "Sources",
    "as_sources",
    "expand_sources",
    "load_votes",
    "read_answers",
    "read_board",
    "read_prompts",
    "read_release_dates",
    "read_verdicts",
    "source_names",
]
