"""Hashes that stay the same across processes, machines and library versions."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

_BYTES = 16
_JSON = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)


def digest(value: object) -> str:
    """32 hex digits for any value that JSON can hold."""
    return hashlib.blake2b(_JSON.encode(value).encode(), digest_size=_BYTES).hexdigest()


def digest_files(paths: Iterable[Path]) -> str:
    """One digest of the files' names and contents."""
    digests = []
    for path in sorted(paths):
        with path.open("rb") as file:
            digests.append((path.name, hashlib.file_digest(file, "sha256").hexdigest()))
    return digest(digests)


def as_numbers(digests: pl.Series) -> NDArray[np.uint64]:
    """The first 64 bits of each digest."""
    return digests.str.head(16).str.to_integer(base=16, dtype=pl.UInt64).to_numpy()


def lottery(numbers: NDArray[np.uint64], *salt: object) -> NDArray[np.float64]:
    """A uniform draw in [0, 1) for each number, fixed by the number and the salt (SplitMix64).

    Choosing rows by their own draw makes a choice that ignores row order and that stays put when
    other rows come and go.
    """
    mixed = numbers + np.uint64(int(digest(salt)[:16], 16))
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return np.asarray((mixed >> np.uint64(11)) / 2.0**53)
