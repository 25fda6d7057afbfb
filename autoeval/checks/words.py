"""Texts as arrays of word numbers, so that thousands of answers are compared without a loop."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from autoeval.data.style import UNSPACED
from autoeval.rating import Floats, Integers, Mask

Hashes = NDArray[np.uint64]

# Where nothing marks the end of a word, each character counts as one.
WORD = rf"[{UNSPACED}]|[\p{{L}}\p{{M}}--{UNSPACED}]+|\d+"
_FENCE = r"```[a-z]*"  # its language is markup, and no word
_FULL_STOP = r"[.!?]\s|[\u3002\uFF01\uFF1F]"
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Words:
    """The words of several texts, one text after another."""

    numbers: Integers
    paragraphs: Integers  # the number of the one that each word is in
    sentences: Integers  # likewise; a line ends one too
    lengths: Integers  # of each text
    vocabulary: int

    @cached_property
    def owners(self) -> Integers:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def places(self) -> Integers:
        """Of each word in its text."""
        starts = self.lengths.cumsum() - self.lengths
        return np.asarray(np.arange(len(self.numbers)) - starts[self.owners])

    @cached_property
    def places_in_sentence(self) -> Integers:
        sizes = np.bincount(self.sentences)
        return np.asarray(np.arange(len(self.numbers)) - (sizes.cumsum() - sizes)[self.sentences])

    @cached_property
    def present(self) -> csr_array:
        """Texts by words: whether each has each."""
        # By columns the cells come in order, and need no sorting.
        cells = np.ones(len(self.numbers), bool), (self.owners, self.numbers)
        return csc_array(cells, shape=(len(self.lengths), self.vocabulary)).tocsr()

    def total(self, by_word: Mask | Floats) -> Floats:
        """For each text."""
        return np.bincount(self.owners, by_word, len(self.lengths)).astype(np.float64)

    def between(self, starts: Integers | int, ends: Integers | int) -> "Words":
        """Those places of each text, as far as it has them."""
        starts, ends = (np.clip(bound, 0, self.lengths) for bound in (starts, ends))
        kept = (self.places >= starts[self.owners]) & (self.places < ends[self.owners])
        lengths = np.maximum(0, ends - starts)
        numbers, paragraphs = self.numbers[kept], self.paragraphs[kept]
        return Words(numbers, paragraphs, self.sentences[kept], lengths, self.vocabulary)

    def phrases(self, size: int, *, backwards: bool = False) -> tuple[Hashes, Mask]:
        """A hash of the `size` words that end at each word, and whether its text has them all."""
        hashes, numbers = np.zeros(len(self.numbers), np.uint64), self.numbers.astype(np.uint64) + 1
        for back in range(size)[:: -1 if backwards else 1]:
            hashes += np.roll(numbers, back)
            hashes *= _MIXER
            hashes ^= hashes >> np.uint64(29)
        return hashes, self.places >= size - 1

    def owned(self, hashes: Hashes) -> Hashes:
        """The same hashes, made different for each text."""
        return hashes + self.owners.astype(np.uint64) * _MIXER


def words_of(*groups: pl.Series) -> list[Words]:
    """In lower case, without punctuation, and numbered alike in these groups of one size."""
    texts = pl.concat(groups).str.to_lowercase().str.replace_all(_FENCE, "").str.split("\n\n")
    lines = texts.explode(empty_as_null=False).str.replace_all(_FULL_STOP, "\n").str.split("\n")
    split = lines.explode(empty_as_null=False).str.extract_all(WORD)
    distinct, numbers = numbered(split.explode(empty_as_null=False))
    sentences = _parents(split)
    paragraphs = _parents(lines)[sentences]
    lengths = np.split(np.bincount(_parents(texts)[paragraphs], minlength=len(texts)), len(groups))
    ends = np.cumsum([group.sum() for group in lengths])[:-1]
    by_word = (np.split(one, ends) for one in (numbers, paragraphs, sentences))
    return [
        Words(own, paragraphs, sentences, sizes, len(distinct) + 1)
        for own, paragraphs, sentences, sizes in zip(*by_word, lengths, strict=True)
    ]


def numbered(words: pl.Series) -> tuple[pl.Series, Integers]:
    """The distinct ones in the order in which they come, and the number of each among them."""
    codes = words.cast(pl.Categorical(pl.Categories.random())).to_physical()
    firsts = codes.arg_unique()
    numbers = np.zeros(codes.to_numpy().max(initial=0) + 1, np.int64)
    numbers[codes.gather(firsts)] = np.arange(len(firsts))
    return words.gather(firsts), numbers[codes]


def _parents(lists: pl.Series) -> Integers:
    """For each item, the number of its list."""
    return np.repeat(np.arange(len(lists)), lists.list.len().to_numpy())


def among(hashes: Hashes, others: Hashes) -> Mask:
    return pl.Series(hashes).is_in(pl.Series(others).implode()).to_numpy()


def first_seen(hashes: Hashes) -> Mask:
    return pl.Series(hashes).is_first_distinct().to_numpy()


def occurrences(hashes: Hashes, within: Hashes) -> Integers:
    counts = pl.Series("hash", within).value_counts()
    found = pl.DataFrame({"hash": hashes}).join(
        counts, on="hash", how="left", maintain_order="left"
    )
    return found["count"].fill_null(0).to_numpy().astype(np.int64)
