"""One SQLite file of everything a model produced: the cache, and the way a run resumes."""

import json
import os
import sqlite3
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from autoeval.errors import InputError, RunError
from autoeval.hashing import digest
from autoeval.progress import track

FORMAT_VERSION = 1

_WORTH_A_BAR = 100

Item = TypeVar("Item")
Value = TypeVar("Value", str, float, bytes)

_TABLES = """
CREATE TABLE IF NOT EXISTS producers (id TEXT PRIMARY KEY, description TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS results (
    producer TEXT NOT NULL, item TEXT NOT NULL, value NOT NULL, PRIMARY KEY (producer, item)
);
"""


def cache_path() -> Path:
    """The store that all runs share, of features that no run's folder needs to own."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "autoeval"
    return Path(os.environ.get("AUTOEVAL_CACHE") or default) / "features.sqlite"


class Store:
    """Results keyed by the content they are about and by everything that produced them.

    Without a path the store lives in memory.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.used: set[tuple[str, str]] | None = None
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
        with self._explaining_faults():
            self._database = sqlite3.connect(path or ":memory:", timeout=60)
        with self.transaction() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has store format {version}, and this AutoEval reads up to "
                    f"{FORMAT_VERSION}. Upgrade AutoEval."
                )
            # A write-ahead log survives a kill without paying for a disk sync at every result.
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            database.execute("PRAGMA secure_delete = ON")  # freed pages must not keep deleted text
            database.executescript(f"{_TABLES} PRAGMA user_version = {FORMAT_VERSION};")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def shelf(self, producer: Mapping[str, JsonValue], kind: type[Value]) -> "Shelf[Value]":
        """The results of one producer, which must list all that can change them."""
        producer_id = digest(producer)
        with self.transaction() as database:
            database.execute(
                "INSERT OR IGNORE INTO producers VALUES (?, ?)", (producer_id, json.dumps(producer))
            )
        return Shelf(self, producer_id)

    def watch(self) -> None:
        """From now on, notes each result that is asked for or kept."""
        self.used = set()

    def keep_only(self, items: Container[str]) -> int:
        """Erases every result that is about none of `items`, and was not used since `watch`."""
        assert self.used is not None
        with self.transaction() as database:
            stored = database.execute("SELECT producer, item FROM results")
            stale = [key for key in stored if key not in self.used and key[1] not in items]
            database.executemany("DELETE FROM results WHERE producer = ? AND item = ?", stale)
        with self.transaction() as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return len(stale)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explaining_faults(), self._database:
            yield self._database

    @contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise RunError(
                f"The store {self.path} cannot be used: {error}. Check that its disk is writable "
                "and has room. If the file is damaged, move it away and the work is done again."
            ) from error


class Shelf(Generic[Value]):
    """One producer's part of a store."""

    def __init__(self, store: Store, producer_id: str) -> None:
        self._store = store
        self._producer_id = producer_id

    def get(self, items: Iterable[str]) -> dict[str, Value]:
        """The stored values of those items that have one."""
        items = list(items)
        self._note(items)
        with self._store.transaction() as database:
            return dict(
                database.execute(
                    "SELECT item, value FROM results WHERE producer = ? "
                    "AND item IN (SELECT value FROM json_each(?))",
                    (self._producer_id, json.dumps(items)),
                )
            )

    def drop(self, items: Iterable[str]) -> None:
        with self._store.transaction() as database:
            database.executemany(
                "DELETE FROM results WHERE producer = ? AND item = ?",
                ((self._producer_id, item) for item in items),
            )

    def put(self, values: Mapping[str, Value]) -> None:
        """Keeps the values; they survive a kill from the moment this returns."""
        self._note(values)
        with self._store.transaction() as database:
            database.executemany(
                "INSERT OR REPLACE INTO results VALUES (?, ?, ?)",
                ((self._producer_id, item, value) for item, value in values.items()),
            )

    def _note(self, items: Collection[str]) -> None:
        if self._store.used is not None:
            self._store.used.update((self._producer_id, item) for item in items)


def computed_once(
    producer: Mapping[str, JsonValue],
    items: Mapping[str, Item],
    compute: Callable[[list[Item]], Iterable[NDArray[np.float32]]],
    description: str,
    store: Store | None = None,
) -> dict[str, NDArray[np.float32]]:
    """A vector for each item, by its key. They are kept in `store`, or else in the shared cache.

    `compute` is given the items that are missing, if any are, and yields their vectors in order.
    """
    with nullcontext(store) if store else Store(cache_path()) as opened:
        shelf = opened.shelf(producer, bytes)
        known = shelf.get(items)
        missing = [key for key in items if key not in known]
        vectors = compute([items[key] for key in missing]) if missing else []
        if len(missing) >= _WORTH_A_BAR:
            vectors = track(vectors, description, len(missing))
        for key, vector in zip(missing, vectors, strict=True):
            known[key] = vector.astype("<f4").tobytes()
            shelf.put({key: known[key]})
    return {key: np.frombuffer(vector, "<f4") for key, vector in known.items()}
