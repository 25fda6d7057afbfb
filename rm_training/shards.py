"""A training set's features on disk: computed once, then streamed at each pass and each refit."""

from collections.abc import Iterable, Iterator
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
from autoeval.runtime.progress import track

_SHARD_BATTLES = 1000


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
    """Shards in a temporary folder, which goes when this object does."""

    prior_sd: NDArray[np.float64]  # of each dense feature's weight

    def __init__(self, shards: Iterable[Shard]) -> None:
        self._folder = TemporaryDirectory(prefix="autoeval-")
        self._paths: list[Path] = []
        for rows, keys, (grams, dense, cut) in shards:
            self._paths.append(Path(self._folder.name) / str(len(self._paths)))
            arrays = {
                "rows": rows,
                "keys": keys,
                "dense": dense,
                "cut": cut,
                "values": grams.data,
                "columns": grams.indices.astype(np.int32),
                "starts": grams.indptr.astype(np.int32),
            }
            with needing_room(f"The temporary folder {gettempdir()}, which TMPDIR sets,"):
                save_file({k: np.ascontiguousarray(v) for k, v in arrays.items()}, self._paths[-1])

    def __iter__(self) -> Iterator[Shard]:
        for path in self._paths:
            saved = load_file(path)
            parts = (saved["values"].astype(np.float64), saved["columns"], saved["starts"])
            grams = csr_array(parts, shape=(len(saved["keys"]), BUCKETS))
            features = Features(grams, saved["dense"], saved["cut"])
            yield Shard(saved["rows"], saved["keys"], features)

    def only(self, wanted: NDArray[np.bool_]) -> Iterator[Shard]:
        return (shard.only(wanted) for shard in self if wanted[shard.rows].any())


def featurize(chunks: Iterable[pl.DataFrame], featurizer: Featurizer, battles: int) -> Shards:
    pieces = (piece for chunk in chunks for piece in chunk.iter_slices(_SHARD_BATTLES))
    shards = Shards(
        _shard(piece, featurizer) for piece in track(pieces, "Reading battles", battles, size=len)
    )
    shards.prior_sd = featurizer.prior_sd
    return shards


def _shard(battles: pl.DataFrame, featurizer: Featurizer) -> Shard:
    conversations = from_series(pl.concat([battles["conversation_a"], battles["conversation_b"]]))
    keys = bytes.fromhex("".join([*battles["key_a"], *battles["key_b"]]))
    return Shard(
        battles["row"].cast(pl.Int64).to_numpy(),
        np.frombuffer(keys, np.uint8).reshape(len(conversations), -1),
        featurizer(conversations),
    )
