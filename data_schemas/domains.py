"""The part of an arena that a board, its samples and its calibration are limited to."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from data_schemas.base import Settings
from data_schemas.targets import Text

OVERALL = "overall"


class Domain(Settings):
    """Described in docs/ranking.md. A text alone stands for `select`."""

    select: Text = Field(OVERALL, description="Which votes count.")
    name: Text | None = None  # by default, `select`
    embedder: Text = Field(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        description="The sentence encoder of like:FILE.",
    )
    similarity: float = Field(
        0.35, gt=0, le=1, description="The least cosine to an example of like:FILE."
    )


def _selecting(value: object) -> object:
    return {"select": value} if isinstance(value, str) else value


Domains = tuple[
    Annotated[Domain, BeforeValidator(_selecting, json_schema_input_type=Domain | str)], ...
]
