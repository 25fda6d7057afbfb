"""Writing files so that nobody sees half of one, and reading stored records back."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import polars as pl

from autoeval.errors import InputError
from data_schemas.base import Stored

TABLE_FORMAT_VERSION = 1

StoredT = TypeVar("StoredT", bound=Stored)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(content: bytes, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_record(record: Stored, path: Path) -> None:
    write_bytes(f"{record.model_dump_json(indent=2)}\n".encode(), path)


def write_table(table: pl.DataFrame, path: Path, provenance: str) -> None:
    metadata = {"format_version": str(TABLE_FORMAT_VERSION), "provenance": provenance}
    with replacing(path) as scratch:
        table.write_parquet(scratch, metadata=metadata)


def read_record(kind: type[StoredT], path: Path) -> StoredT:
    newest = kind.model_fields["format_version"].default
    try:
        fields = json.loads(path.read_bytes())
        version = int(fields["format_version"])
        if version <= newest:
            return kind.model_validate(fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{path} is missing or damaged ({reason}). Restore it, or make it again."
        ) from error
    raise InputError(
        f"{path} has format {version}, and this AutoEval reads up to {newest}. Upgrade AutoEval."
    )
