"""A training set's features: computed once, then gone through at each pass and each refit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy.sparse import csr_array

from autoeval.data.conversations import from_series
from autoeval.errors import needing_room
from autoeval.judges.light.features import Features, Featurizer
from autoeval.judges.light.text_features import BUCKETS
from autoeval.judges.reward import sides_of
from autoeval.runtime.progress import track
from autoeval.runtime.store import Namespace, Store

_SHARD_BATTLES = 1000
_HELD_BYTES = 2**27  # of shards in memory. The rest wait on disk


class Shard(NamedTuple):
    rows: NDArray[np.int64]  # of the index
    keys: NDArray[np.uint8]  # like the features: every side A, then every side B
    features: Features

    def only(self, wanted: NDArray[np.bool_]) -> "Shard":
        """The battles for which `wanted`, a mask over the whole index, holds."""
        battles = wanted[self.rows]
        sides = np.flatnonzero(np.tile(battles, 2))
        grams, dense, cut = self.features
        features = Features(grams[sides], dense[sides], cut[sides])
        return Shard(self.rows[battles], self.keys[sides], features)

    def key_names(self) -> list[str]:
        return [key.tobytes().hex() for key in self.keys]


class Shards:
    """Those that are not held are in a temporary folder, which goes when this object does."""

    prior_sd: NDArray[np.float64]  # of each dense feature's weight

    def __init__(self, shards: Iterable[Shard]) -> None:
        self._folder = TemporaryDirectory(prefix="autoeval-")
        self._shards: list[Shard | Path] = []
        size = 0
        for shard in shards:
            grams, dense, _ = shard.features
            size += grams.data.nbytes + grams.indices.nbytes + dense.nbytes
            self._shards.append(shard if size <= _HELD_BYTES else self._saved(shard))

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, at: int) -> Shard:
        if isinstance(shard := self._shards[at], Shard):
            return shard
        saved = load_file(shard)
        parts = (saved["values"], saved["columns"], saved["starts"])
        grams = csr_array(parts, shape=(len(saved["keys"]), BUCKETS))
        return Shard(saved["rows"], saved["keys"], Features(grams, saved["dense"], saved["cut"]))

    def __iter__(self) -> Iterator[Shard]:
        return map(self.__getitem__, range(len(self)))

    def only(self, wanted: NDArray[np.bool_]) -> Iterator[Shard]:
        return (shard.only(wanted) for shard in self if wanted[shard.rows].any())

    def _saved(self, shard: Shard) -> Path:
        rows, keys, (grams, dense, cut) = shard
        arrays = {"rows": rows, "keys": keys, "dense": dense, "cut": cut}
        arrays |= {"values": grams.data, "columns": grams.indices, "starts": grams.indptr}
        path = Path(self._folder.name) / str(len(self))
        with needing_room(f"The temporary folder {gettempdir()}, which TMPDIR sets,"):
            save_file({name: np.ascontiguousarray(one) for name, one in arrays.items()}, path)
        return path


def featurize(
    chunks: Iterable[pl.DataFrame], featurizer: Featurizer, battles: int, store: Store | None = None
) -> Shards:
    """No conversation is read twice while the `store` is open, by this call or another."""
    pieces = (piece for chunk in chunks for piece in chunk.iter_slices(_SHARD_BATTLES))
    shown = track(pieces, "Reading battles", battles, size=len)
    producer = {**featurizer.versions, "settings": featurizer.settings.model_dump_json()}
    with nullcontext(store) if store else Store() as opened:
        kept = opened.scratch.namespace(producer, bytes)
        shards = Shards(_shard(piece, featurizer, kept) for piece in shown)
    shards.prior_sd = featurizer.prior_sd
    return shards


def _shard(battles: pl.DataFrame, featurizer: Featurizer, kept: Namespace[bytes]) -> Shard:
    sides = sides_of(battles)
    keys = sides["key"].to_list()
    # A featurizer learns its width from the first conversation that it reads.
    rows = kept.get(set(keys) - (set() if featurizer.prior_sd.size else {keys[0]}))
    missing = sides.filter(pl.col("key").is_first_distinct(), ~pl.col("key").is_in(list(rows)))
    if missing.height:
        features = featurizer(from_series(missing["conversation"]))
        kept.put(new := dict(zip(missing["key"], _packed(features), strict=True)))
        rows |= new
    return Shard(
        battles["row"].cast(pl.Int64).to_numpy(),
        np.frombuffer(bytes.fromhex("".join(keys)), np.uint8).reshape(len(keys), -1),
        _unpacked([rows[key] for key in keys], len(featurizer.prior_sd)),
    )


def _packed(features: Features) -> Iterator[bytes]:
    """Each row in float32, which holds a bucket exactly: cut, dense, then buckets and weights."""
    grams, dense, cut = features
    heads = np.column_stack([cut, dense]).astype(np.float32)
    cells = np.column_stack([grams.indices.astype(np.float32), grams.data])
    for head, (start, end) in zip(heads, pairwise(grams.indptr), strict=True):
        yield head.tobytes() + cells[start:end].tobytes()


def _unpacked(rows: Sequence[bytes], width: int) -> Features:
    size = 4 * (1 + width)
    heads = np.frombuffer(b"".join(row[:size] for row in rows), np.float32).reshape(len(rows), -1)
    cells = np.frombuffer(b"".join(row[size:] for row in rows), np.float32)
    starts = np.cumsum([0, *((len(row) - size) // 8 for row in rows)], dtype=np.int32)
    grams = csr_array(
        (cells[1::2].copy(), cells[::2].astype(np.int32), starts), (len(rows), BUCKETS)
    )
    return Features(grams, heads[:, 1:].copy(), heads[:, 0] > 0)
