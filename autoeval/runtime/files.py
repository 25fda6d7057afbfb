"""Writing files so that nobody sees half of one, and reading stored records back."""

import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import polars as pl
from filelock import FileLock, Timeout
from pydantic import ValidationError

from autoeval.errors import InputError, needing_room, refuse_newer
from autoeval.runtime.progress import note
from data_schemas.base import Stored

TABLE_FORMAT_VERSION = 1

StoredT = TypeVar("StoredT", bound=Stored)

_SCRAP = ".partial"


@contextmanager
def holding(folder: Path, *, wait: bool) -> Iterator[None]:
    """Keeps other runs out of the folder, and clears what a killed one was writing there."""
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout as error:
        if not wait:
            raise InputError(
                f"Another run is using {folder}. Wait for it, or choose another folder."
            ) from error
        note(f"Waiting for another run in {folder} to finish.")
        lock.acquire()
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written to ({error.strerror}). Choose another folder with --out."
        ) from error
    try:
        remove_scraps(folder)
        yield
    finally:
        lock.release()


def remove_scraps(folder: Path) -> None:
    """What a killed run was writing. It would take room, and keep users' text, for good."""
    for scrap in folder.glob(f".*{_SCRAP}"):
        if scrap.is_dir():
            shutil.rmtree(scrap)
        else:
            scrap.unlink()


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` once the block succeeds.

    With `durable`, a power cut too leaves either the old file or the new one.
    """
    scratch = path.with_name(f".{path.name}.{os.getpid()}{_SCRAP}")
    with needing_room(_outside_drafts(path)):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            if durable:
                _sync(scratch)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    if durable:
        _sync_folder(path.parent)


@contextmanager
def replacing_together(folder: Path, last: str, *, served: bool = False) -> Iterator[Path]:
    """Yields a draft folder, whose files move into `folder` once all are written.

    The old ones go first, so a kill never leaves some of each, and the file named `last` vouches
    for the rest. In a `served` folder no file may be missing, so each gives way to its successor.
    """
    with needing_room(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".", suffix=_SCRAP) as scratch:
            yield Path(scratch)
            drafts = sorted(Path(scratch).iterdir(), key=lambda draft: draft.name == last)
            for draft in drafts:
                (_sync_folder if draft.is_dir() else _sync)(draft)
            for draft in () if served else reversed(drafts):
                (folder / draft.name).unlink(missing_ok=True)
            for draft in drafts:
                draft.replace(folder / draft.name)
    _sync_folder(folder)


def _outside_drafts(path: Path) -> Path:
    return path.parent.with_name(path.name) if path.parent.suffix == _SCRAP else path


def _sync(path: Path, access: int = os.O_RDWR) -> None:
    descriptor = os.open(path, access)  # Windows syncs only what is open for writing
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows cannot, nor can every file system
        _sync(folder, os.O_RDONLY)


def write_bytes(content: bytes, path: Path, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as scratch:
        scratch.write_bytes(content)


def write_record(record: Stored, path: Path) -> None:
    write_bytes(f"{record.model_dump_json(indent=2)}\n".encode(), path)


def write_table(table: pl.DataFrame, path: Path, provenance: str) -> None:
    # By way of memory, as polars may call a full disk a malformed file.
    table.write_parquet(content := io.BytesIO(), metadata=_metadata(provenance))
    write_bytes(content.getvalue(), path)


def write_slices(parts: Iterable[pl.DataFrame], path: Path, provenance: str) -> None:
    """The file of `write_table`, from one or more slices that are never in memory together."""
    from pyarrow.parquet import ParquetWriter  # polars cannot add to a file

    tables = (rows.to_arrow() for rows in parts)
    schema = (first := next(tables)).schema.with_metadata(_metadata(provenance))
    with (
        replacing(path) as scratch,
        scratch.open("wb") as file,
        ParquetWriter(file, schema, compression="zstd", write_statistics=False) as writer,
    ):
        for table in chain([first], tables):
            writer.write_table(table)


def _metadata(provenance: str) -> dict[str, str]:
    return {"format_version": str(TABLE_FORMAT_VERSION), "provenance": provenance}


def read_table(path: Path) -> pl.DataFrame:
    """A table that `write_table` saved."""
    content = path.read_bytes()  # polars would take a path for a glob
    version = pl.read_parquet_metadata(content).get("format_version", TABLE_FORMAT_VERSION)
    refuse_newer(path, int(version), TABLE_FORMAT_VERSION)
    return pl.read_parquet(content)


def read_record(kind: type[StoredT], path: str | Path) -> StoredT:
    """A saved record of this kind, such as a `Ranking`. One of a newer format is refused."""
    newest = kind.model_fields["format_version"].default
    try:
        fields = json.loads(Path(path).read_bytes())
        refuse_newer(path, int(fields["format_version"]), newest)
        return kind.model_validate(fields)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        faults = error.errors() if isinstance(error, ValidationError) else []
        if faults and all(fault["type"] == "extra_forbidden" for fault in faults):
            raise InputError(
                f"{path} has the setting {faults[0]['loc'][-1]}, which this AutoEval does not "
                "know. Upgrade AutoEval."
            ) from error
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{path} is missing or damaged ({reason}). Restore it, or make it again."
        ) from error
