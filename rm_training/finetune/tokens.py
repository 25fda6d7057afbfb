"""Battles tokenised once into files, and read back by offset so that no text stays in memory."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from autoeval.data.conversations import conversation_key, from_series
from autoeval.data.images import image_digest
from autoeval.models.encoding import InputEncoder, Inputs
from autoeval.runtime.hashing import lottery
from autoeval.runtime.progress import track
from data_schemas.finetune import TokenCounts
from data_schemas.messages import Conversation, Part
from rm_training.dataset import Split, TrainingSet
from rm_training.loss import Labels, labels_of

SPLITS: tuple[Split, ...] = ("train", "validation")

_TOKEN = np.dtype("<i4")
_RECORD = np.dtype(
    [
        ("battle", "<u8"),
        ("start", "<i8"),  # in bytes
        ("lengths", "<i4", 2),
        ("rest_start", "<i8"),
        ("shares", "<f4", 4),
        ("offered", "?", 4),
        ("weight", "<f4"),
    ]
)
_SLICE = 1024  # battles that exist as Python objects at once


class Battle(NamedTuple):
    a: Inputs
    b: Inputs
    record: np.void


def labels_of_battles(battles: list[Battle]) -> Labels:
    records = np.array([battle.record for battle in battles], dtype=_RECORD)
    return Labels(*(torch.tensor(records[name].copy()) for name in ("shares", "offered", "weight")))


class TokenFile:
    """One split: fixed-size records in one file, pointing at token ids in another.

    A third has a line of JSON a battle, with the rest of its inputs: its images are only named.
    """

    def __init__(self, folder: Path, split: Split) -> None:
        self._paths = [folder / f"{split}.{part}" for part in ("records", "ids", "rest")]
        self.records = self._paths[0]

    def exists(self) -> bool:
        return all(map(Path.exists, self._paths))

    def open(self, mode: str, closing: ExitStack) -> list[IO[bytes]]:
        return [closing.enter_context(path.open(mode)) for path in self._paths]

    def __len__(self) -> int:
        return self.records.stat().st_size // _RECORD.itemsize

    def order(self, *salt: object) -> NDArray[np.intp]:
        """The rows, shuffled by their content and the salt, whatever order they were written in."""
        draws = np.empty(len(self))
        votes = np.empty(len(self), dtype=np.float32)
        for start in range(0, len(self), _SLICE):
            block = np.fromfile(self.records, _RECORD, _SLICE, offset=start * _RECORD.itemsize)
            draws[start : start + _SLICE] = lottery(block["battle"], *salt)
            # Votes on the same battle draw the same number, so their labels settle their order.
            labels = np.column_stack([block["shares"], block["offered"], block["weight"]])
            votes[start : start + _SLICE] = (labels * np.sqrt(np.arange(2, 11))).sum(axis=1)
        return np.lexsort((votes, draws))

    def read(self, rows: Iterable[int]) -> list[Battle]:
        battles = []
        with ExitStack() as closing:
            records, ids, rest = self.open("rb", closing)
            for row in rows:
                records.seek(row * _RECORD.itemsize)
                record = np.frombuffer(records.read(_RECORD.itemsize), _RECORD)[0]
                ids.seek(record["start"])
                rest.seek(record["rest_start"])
                sides = []
                for length, (cut, images, *more) in zip(
                    record["lengths"], json.loads(rest.readline()), strict=True
                ):
                    own = np.frombuffer(ids.read(length * _TOKEN.itemsize), _TOKEN).tolist()
                    sides.append(Inputs(own, cut, tuple(Part(*part) for part in images), *more))
                battles.append(Battle(sides[0], sides[1], record))
        return battles


def write_tokens(data: TrainingSet, encoder: InputEncoder, folder: Path) -> TokenCounts:
    folder.mkdir(parents=True, exist_ok=True)
    battles = int(data.index["split"].is_in(SPLITS).sum())
    tokens = cut = collapsed = 0
    with ExitStack() as closing:
        files = {split: TokenFile(folder, split).open("wb", closing) for split in SPLITS}
        for split, battle, sides, labels in track(_rows(data), "Tokenising", battles):
            a, b = map(encoder.encode, sides)
            records, ids, rest = files[split]
            record = (battle, ids.tell(), (len(a.ids), len(b.ids)), rest.tell(), *labels)
            records.write(np.array(record, _RECORD).tobytes())
            ids.write(np.array(a.ids + b.ids, _TOKEN).tobytes())
            rest.write(json.dumps([a[1:], b[1:]]).encode() + b"\n")
            tokens += a.length + b.length
            cut += a.cut or b.cut
            collapsed += _seen(a) == _seen(b) and len(set(map(conversation_key, sides))) > 1
    return TokenCounts(battles=battles, tokens=tokens, cut=cut, collapsed=collapsed)


def _seen(side: Inputs) -> tuple[list[int], list[str]]:
    return side.ids, list(map(image_digest, side.images))


def _rows(data: TrainingSet) -> Iterator[tuple[Split, int, Sequence[Conversation], Any]]:
    """Split, id, sides and labels. The lower key takes seat A, so that seats cannot matter."""
    swapped = pl.col("key_a") > pl.col("key_b")
    for chunk in data.chunks(*SPLITS):
        for rows in chunk.iter_slices(_SLICE):
            seated = rows.with_columns(
                p_a=pl.when(swapped).then(1 - pl.col("p_a")).otherwise("p_a"),
                conversation_a=pl.when(swapped).then("conversation_b").otherwise("conversation_a"),
                conversation_b=pl.when(swapped).then("conversation_a").otherwise("conversation_b"),
            )
            side_a, side_b = (from_series(seated[f"conversation_{seat}"]) for seat in "ab")
            sides = zip(side_a, side_b, strict=True)
            labels = zip(*(column.tolist() for column in labels_of(seated)), strict=True)
            yield from zip(seated["split"], seated["battle"], sides, labels, strict=True)
