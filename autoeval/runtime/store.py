"""One SQLite file of everything a model produced: the cache, and the way a run resumes."""

import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from autoeval.errors import StoreError, refuse_newer
from autoeval.runtime.files import replacing
from autoeval.runtime.hashing import digest
from autoeval.runtime.progress import note, track
from data_schemas.keys import recordable

FORMAT_VERSION = 1
DAMAGED_FILE = "damaged-store.sqlite"

_WORTH_A_BAR = 100
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR}
_MISSES_TO_GIVE_UP = 10_000  # with their growing stride, these pass three million lost rows

Item = TypeVar("Item")
Value = TypeVar("Value", str, bytes)

_TABLES = """
CREATE TABLE IF NOT EXISTS producers (id TEXT PRIMARY KEY, description TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS results (
    producer TEXT NOT NULL, item TEXT NOT NULL, value NOT NULL, checksum INTEGER,
    PRIMARY KEY (producer, item)
);
"""
_PUT = "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)"


class DamagedStore(StoreError):
    def __init__(self, path: Path | None) -> None:
        super().__init__(path)  # as pickle makes it again, on the way from a worker
        self.path = path

    def __str__(self) -> str:
        return f"The store {self.path} is damaged. Delete it, and its work is done again."


def cache_path() -> Path:
    """The store that all runs share, of features that no run's folder needs to own."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "autoeval"
    return Path(os.environ.get("AUTOEVAL_CACHE") or default) / "features.sqlite"


class Store:
    """Results keyed by the content they are about and by everything that produced them.

    Without a path the store lives in memory, or if `unnamed`, in a temporary file.

    Attributes:
        lacks_some: Since it was opened, a model gave a failure that a later run must ask again.
    """

    def __init__(self, path: Path | None = None, *, unnamed: bool = False) -> None:
        self.path = path
        self.used: set[tuple[str, str]] | None = None
        self.lacks_some = False
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
        with self._explaining_faults():
            self._database = _connect(path or ("" if unnamed else ":memory:"))
        try:
            self._prepare()
        except BaseException:
            self._database.close()
            raise

    def _prepare(self) -> None:
        with self.transaction() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            refuse_newer(self.path, version, FORMAT_VERSION)
            # A write-ahead log survives a kill without paying for a disk sync at every result.
            with suppress(sqlite3.OperationalError):  # busy: another process is asking the same
                database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            database.execute("PRAGMA secure_delete = ON")  # freed pages must not keep deleted text
            if version < FORMAT_VERSION:
                database.executescript(
                    f"BEGIN IMMEDIATE; {_TABLES} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()
        if "scratch" in vars(self):
            self.scratch.__exit__()

    @cached_property
    def scratch(self) -> "Store":
        """For what is too large to keep after the run. A kill leaves none of it."""
        store = Store(unnamed=True)
        with store.transaction() as database:  # nobody can read it after a crash, or at all
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF;")
        return store

    def namespace(self, producer: Mapping[str, JsonValue], kind: type[Value]) -> "Namespace[Value]":
        """The results of one producer, which must list all that can change them."""
        producer_id = digest(recorded := recordable(producer))
        with self.transaction() as database:
            database.execute(
                "INSERT OR IGNORE INTO producers VALUES (?, ?)", (producer_id, json.dumps(recorded))
            )
        if recorded != producer:
            self._move(digest(producer), producer_id)
        return Namespace(self, producer_id)

    def _move(self, old: str, new: str) -> None:
        """Release 0.1.0 kept results under a description that held the key."""
        with self.transaction() as database:
            rows = database.execute("SELECT item FROM results WHERE producer = ?", (old,))
            items = [item for (item,) in rows]
            database.execute("DELETE FROM producers WHERE id = ?", (old,))
        former = Namespace[str](self, old)
        Namespace[str](self, new).put(former.get(items))
        former.clear()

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
        for copy in self.path.parent.glob(f"{DAMAGED_FILE}*") if self.path else ():
            copy.unlink()  # it holds them too
        return len(stale)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explaining_faults(), self._database:
            yield self._database

    @contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:  # SQLite's complaint quotes the damage
            raise DamagedStore(self.path) from error
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
                raise DamagedStore(self.path) from error
            raise StoreError(
                f"The store {self.path or 'in TMPDIR'} cannot be used ({error}). See that its disk "
                "is writable and has room, and run again. Finished work is kept."
            ) from error


class Namespace(Generic[Value]):
    """One producer's part of a store."""

    def __init__(self, store: Store, producer_id: str) -> None:
        self._store = store
        self._producer_id = producer_id

    def get(self, items: Iterable[str]) -> dict[str, Value]:
        """The stored values of those items that have one. A damaged value counts as none."""
        items = list(items)
        self._note(items)
        with self._store.transaction() as database:
            rows = database.execute(
                "SELECT item, value, checksum FROM results WHERE producer = ? "
                "AND item IN (SELECT value FROM json_each(?))",
                (self._producer_id, json.dumps(items)),
            ).fetchall()
        sound = {
            item: value
            for item, value, checksum in rows
            if checksum == _checksum(self._producer_id, item, value)
        }
        if damaged := {item for item, *_ in rows} - sound.keys():
            note(
                f"Warning: {self._store.path} holds {len(damaged):,} damaged "
                f"result{'s' * (len(damaged) > 1)}. That work is done again."
            )
            self.drop(damaged)
        return sound

    def drop(self, items: Iterable[str]) -> None:
        with self._store.transaction() as database:
            database.executemany(
                "DELETE FROM results WHERE producer = ? AND item = ?",
                ((self._producer_id, item) for item in items),
            )

    def clear(self) -> None:
        with self._store.transaction() as database:
            database.execute("DELETE FROM results WHERE producer = ?", (self._producer_id,))

    def put(self, values: Mapping[str, Value]) -> None:
        """Keeps the values; they survive a kill from the moment this returns."""
        self._note(values)
        producer = self._producer_id
        rows = ((producer, item, v, _checksum(producer, item, v)) for item, v in values.items())
        with self._store.transaction() as database:
            database.executemany(_PUT, rows)

    def _note(self, items: Collection[str]) -> None:
        if self._store.used is not None:
            self._store.used.update((self._producer_id, item) for item in items)


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=60)
    if path == "":
        database.execute("PRAGMA page_size = 65536")  # for values of several kB
    database.text_factory = lambda raw: raw.decode(errors="replace")  # the checksum will tell
    return database


def _checksum(producer: object, item: object, value: object) -> int:
    """SQLite checks no content. The keys count too, as damage can lead to another's row."""
    start = zlib.crc32(f"{producer} {item} {type(value).__name__}".encode())
    return zlib.crc32(value if isinstance(value, bytes) else str(value).encode(), start)


def salvage(path: Path) -> int:
    """Replaces a damaged store that nobody has open with its sound results, and counts them."""
    with replacing(path) as scratch:
        with closing(_connect(path)) as damaged, Store(scratch) as new, new.transaction() as fresh:
            kept = fresh.executemany(_PUT, _sound_rows(damaged)).rowcount
        Path(f"{path}-shm").unlink(missing_ok=True)
        for ending in ("-wal", ""):
            with suppress(FileNotFoundError):
                Path(f"{path}{ending}").replace(path.with_name(DAMAGED_FILE + ending))
    return kept


def _sound_rows(damaged: sqlite3.Connection) -> Iterator[tuple[object, ...]]:
    """A row at a time, stepping over the pages that cannot be read."""
    query = "SELECT rowid, producer, item, value, checksum FROM results WHERE rowid > ? LIMIT 1"
    last = misses = 0
    while misses < _MISSES_TO_GIVE_UP:
        try:
            damaged.execute("PRAGMA writable_schema = ON")  # or a file cut short is refused whole
            if (found := damaged.execute(query, (last,)).fetchone()) is None:
                return
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            found = None
        if found and found[0] > last and found[4] == _checksum(*found[1:4]):
            last, misses = found[0], 0
            yield found[1:]
        else:
            last, misses = last + 1 + misses // 16, misses + 1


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
        namespace = opened.namespace(producer, bytes)
        known = namespace.get(items)
        missing = [key for key in items if key not in known]
        vectors = compute([items[key] for key in missing]) if missing else []
        if len(missing) >= _WORTH_A_BAR:
            vectors = track(vectors, description, len(missing))
        for key, vector in zip(missing, vectors, strict=True):
            known[key] = vector.astype("<f4").tobytes()
            namespace.put({key: known[key]})
    return {key: np.frombuffer(vector, "<f4") for key, vector in known.items()}
