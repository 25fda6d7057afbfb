"""The incumbents' answers as sketches of their words, for telling whom other answers resemble."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from autoeval.checks.words import WORD, numbered
from autoeval.data.battles import both_ways, has_text, single_turn
from autoeval.data.spool import loaded, slices
from autoeval.rating import Floats, Integers
from autoeval.rating.matrices import one_blas_thread
from autoeval.runtime.hashing import as_numbers, digest, lottery
from autoeval.runtime.store import Store

_SIZE = 512  # numbers in a sketch. A pack stores them, so a change to them is a new format.
_LONGEST_WORD = 8  # a word weighs its letters, as the commonest words of any language are short
_MOST_CHARACTERS = 20_000
_MOST_ANSWERS, _MOST_PROMPTS = 20_000, 1000


class Pairs(NamedTuple):
    """Answers, each beside every peer's answer to its prompt."""

    answer: Integers  # its row
    peer: Integers  # the other one's row among the peers
    similarity: Floats  # a cosine; 1 for the very same answer, even if it has no words


@dataclass(frozen=True, eq=False)
class Peers:
    """`answers` has `prompt_key`, `model`, `answer` (a hash) and `sketch`, sorted by prompt."""

    answers: pl.DataFrame

    @classmethod
    def of(cls, pool: pl.DataFrame, prompts: pl.Series, store: Store) -> Self | None:
        """Of the first of these prompts that the pool has. The store keeps their sketches."""
        if not has_text(pool) or (answers := _answers(both_ways(single_turn(pool)))).is_empty():
            return None
        order = prompts.unique(maintain_order=True).to_frame("prompt_key")
        sizes = order.join(
            answers["prompt_key"].value_counts(), "prompt_key", maintain_order="left"
        )
        kept = sizes.head(_MOST_PROMPTS).filter(pl.col("count").cum_sum() <= _MOST_ANSWERS)
        answers = answers.join(kept, "prompt_key", how="semi", maintain_order="left")
        return cls(_sketched(answers, _kept_sketches(answers, store))) if answers.height else None

    @cached_property
    def among_themselves(self) -> list[tuple[Integers, NDArray[np.float32]]]:
        """The rows of each prompt that has several, and a square of their similarities."""
        shared = (rows for rows in self._spans.values() if len(rows) > 1)
        with one_blas_thread():
            return [(at, self._similarity(self._unit[at], self._hashes[at], at)) for at in shared]

    @cached_property
    def models(self) -> tuple[list[str], Integers]:
        """Their names, and the number among those of each answer's."""
        names, numbers = numbered(self.answers["model"])
        return names.to_list(), numbers

    def sketches_of(self, battles: pl.DataFrame) -> pl.DataFrame:
        """Of the answers in seat A that have peers."""
        shared = _answers(battles).join(self.answers, "prompt_key", how="semi")
        hashes = pl.Series(as_numbers(shared["key"]))
        known = self.answers.filter(pl.col("answer").is_in(hashes.implode())).unique("answer")
        if (new := shared.filter(~hashes.is_in(known["answer"].implode()))).height:
            sketches = _sketches(new["prompt_key"], new["conversation"])
            known = pl.concat([known, _sketched(new, sketches)])
        return known.sort("prompt_key", "answer")

    def pairs(self, answers: pl.DataFrame) -> Pairs:
        ours, hashes, found = _unit(answers), answers["answer"].to_numpy(), []
        for prompt, rows in _spans(answers).items():
            peers = self._spans[prompt]
            similarity = self._similarity(ours[rows], hashes[rows], peers)
            found.append((rows.repeat(len(peers)), np.tile(peers, len(rows)), similarity.ravel()))
        return Pairs(*map(np.concatenate, zip(*found, strict=True)))

    def _similarity(
        self, units: NDArray[np.float32], hashes: Integers, peers: Integers
    ) -> NDArray[np.float32]:
        cosines = units @ self._unit[peers].T
        cosines[hashes[:, None] == self._hashes[peers]] = 1
        return cosines

    @cached_property
    def _hashes(self) -> Integers:
        return self.answers["answer"].to_numpy()

    @cached_property
    def _unit(self) -> NDArray[np.float32]:
        return _unit(self.answers)

    @cached_property
    def _spans(self) -> dict[str, Integers]:
        return _spans(self.answers)


def unit_sketches(prompt_keys: pl.Series, conversations: pl.Series) -> NDArray[np.float32]:
    """Of each one's answer. The product of two for one prompt is their cosine, as for peers."""
    return _normalised(_sketches(prompt_keys, conversations).astype(np.float32))


def _answers(battles: pl.DataFrame) -> pl.DataFrame:
    """One for each model in seat A and prompt, whatever the order of the rows."""
    own = battles.select("prompt_key", model="model_a", key="key_a", conversation="conversation_a")
    own = own.drop_nulls(["prompt_key", "model", "key"]).sort("prompt_key", "model", "key")
    return own.unique(["prompt_key", "model"], keep="first", maintain_order=True)


def _sketched(answers: pl.DataFrame, sketches: NDArray[np.int8]) -> pl.DataFrame:
    return answers.select(
        "prompt_key",
        "model",
        answer=pl.Series(as_numbers(answers["key"])),
        sketch=pl.Series(sketches, dtype=pl.Array(pl.Int8, _SIZE)),
    )


def _kept_sketches(answers: pl.DataFrame, store: Store) -> NDArray[np.int8]:
    kept = store.namespace({"sketch": _SIZE, "word": WORD, "characters": _MOST_CHARACTERS}, bytes)
    items = answers["key"] + answers["prompt_key"]
    known = kept.get(items)
    missing = items.is_first_distinct() & ~items.is_in(list(known))
    if (new := answers.filter(missing)).height:
        sketches = _sketches(new["prompt_key"], new["conversation"])
        kept.put(made := dict(zip(items.filter(missing), map(bytes, sketches), strict=True)))
        known |= made
    return np.frombuffer(b"".join(map(known.__getitem__, items)), np.int8).reshape(-1, _SIZE)


def _sketches(prompt_keys: pl.Series, conversations: pl.Series) -> NDArray[np.int8]:
    """Each word adds its weight to one place of the sketch, or takes it away, by its hash."""
    hash_of, found = cache(_word_hash), []
    for part in slices(pl.DataFrame({"salt": as_numbers(prompt_keys), "text": conversations})):
        words, salts = _words(loaded(part["text"])), part["salt"].to_numpy()
        rows = np.repeat(np.arange(len(words)), words.list.len().to_numpy())
        distinct, word = numbered(words.explode(empty_as_null=False))
        hashes = np.fromiter(map(hash_of, distinct.to_list()), np.uint64)
        # Words that share a place under one prompt do not under the next.
        draws = (2 * _SIZE * lottery(hashes[word] + salts[rows], "sketch")).astype(np.int64)
        letters = distinct.str.len_chars().clip(0, _LONGEST_WORD).to_numpy()[word]
        signed = np.bincount(rows * 2 * _SIZE + draws, letters, len(words) * 2 * _SIZE)
        sums = (signed[1::2] - signed[::2]).reshape(-1, _SIZE)
        sums = sums / np.maximum(1, np.abs(sums).max(axis=1, keepdims=True) / 127)
        found.append(sums.round().astype(np.int8))
    return np.concatenate(found)


def _word_hash(word: str) -> int:
    return int(digest(word)[:16], 16)


def _words(conversations: pl.Series) -> pl.Series:
    part = pl.element().struct
    texts = conversations.list.last().struct.field("content")
    texts = texts.list.eval(part.field("value").filter(part.field("kind") == "text")).list.join(" ")
    return texts.fill_null("").str.head(_MOST_CHARACTERS).str.to_lowercase().str.extract_all(WORD)


def _unit(answers: pl.DataFrame) -> NDArray[np.float32]:
    return _normalised(answers["sketch"].to_numpy().astype(np.float32))


def _normalised(sketches: NDArray[np.float32]) -> NDArray[np.float32]:
    lengths = np.sqrt(np.einsum("ij,ij->i", sketches, sketches))
    sketches /= np.maximum(1, lengths)[:, None]
    return sketches


def _spans(answers: pl.DataFrame) -> dict[str, Integers]:
    """The rows of each prompt."""
    runs = answers["prompt_key"].rle().struct.unnest()
    rows = np.split(np.arange(answers.height), runs["len"].cum_sum().to_numpy()[:-1])
    return dict(zip(runs["value"], rows, strict=True))
