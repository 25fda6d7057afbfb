"""The bases of every settings model and stored record.

Each is built when first used, so `--help` builds none. For that, a default that is itself a model
is a `default_factory`. A setting with a `description` is an option of the command line, with that
help. One without is only for a config.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Seed = Annotated[int, Field(ge=0, description="Fixes every random choice.")]


class Settings(BaseModel):
    """What a user chooses. A misspelt key is an error, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Record(BaseModel):
    """What a run produces. NaN and infinity are refused, so every record is valid JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Stored(Record):
    """A record that is a file of its own."""

    format_version: int = 1


# Of records with a target's row. A release that knows only 1 would show an untrusted row as sound.
WITH_DOUBTS = 2
