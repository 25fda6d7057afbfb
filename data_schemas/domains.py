"""The part of an arena that a board, its samples and its calibration are limited to."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from data_schemas.base import Settings
from data_schemas.targets import Text

OVERALL = "overall"


class Domain(Settings):
    """Described in docs/domains.md. A text alone stands for `select`."""

    select: Text = OVERALL
    name: Text | None = None  # by default, `select`
    embedder: Text = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    similarity: float = Field(0.35, gt=0, le=1)  # the least cosine to one of the examples


def _selecting(value: object) -> object:
    return {"select": value} if isinstance(value, str) else value


Domains = tuple[
    Annotated[Domain, BeforeValidator(_selecting, json_schema_input_type=Domain | str)], ...
]
