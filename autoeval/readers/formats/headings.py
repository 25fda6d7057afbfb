"""Telling a row of column names from a title, and a row of JSON from what wraps the rows."""

from collections.abc import Iterable

from autoeval.readers.table import plain
from data_schemas.reading import ReadSettings

_KNOWN = (
    "model_a model_b model_0 model_1 model_a_name model_b_name winner choice chosen rejected "
    "chosen_model rejected_model prompt caption response response_a response_b conversation "
    "conversation_a conversation_b messages instruction output generator model model_id "
    "prompt_id question_id uid choices score rating arena_score elo released"
)


def count_headings(names: Iterable[object], settings: ReadSettings) -> int:
    """How many of them are columns that a reader looks for."""
    fields = [field for field in settings.columns.values() if field]
    known = map(plain, [*_KNOWN.split(), *fields, *(field.split(".")[0] for field in fields)])
    return len({plain(name) for name in names if isinstance(name, str)}.intersection(known))
