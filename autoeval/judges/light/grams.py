"""Many texts as flat arrays of characters, tokens and n-grams, so that no loop visits each one."""

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray
from scipy.sparse import csr_array

from autoeval.data.style import UNSPACED

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# A character's kind has one bit for each of these that it matches.
_CLASSES = {
    "space": r"\s",
    # Scripts without spaces give one token a character, so that their words become n-grams.
    "run": rf"[\w--[{UNSPACED}]]|\n",
    "digit": r"\d",
    "capital": r"\p{Lu}",
    "letter": r"\p{L}",
    "latin": r"\p{Latin}",
    "terminal": r"[\p{Sentence_Terminal}--[.!?]]",
}
_PATTERNS = [regex.compile(pattern, regex.V1) for pattern in _CLASSES.values()]
_BITS = {name: 1 << at for at, name in enumerate(_CLASSES)}
_KNOWN = 1 << len(_CLASSES)
_kinds = np.zeros(sys.maxunicode + 1, np.uint8)  # filled in as characters are met


class Grams(NamedTuple):
    """The n-grams of some texts, in order. Equal ones have the same number, from 0 up."""

    numbers: Numbers
    texts: Numbers  # which text each is in
    shape: tuple[int, int]  # how many texts and numbers there are

    def where(self, wanted: Mask) -> Self:
        return self._replace(numbers=self.numbers[wanted], texts=self.texts[wanted])

    def totals(self, weights: Numbers | None = None) -> Numbers:
        return np.bincount(self.texts, weights, self.shape[0])

    def counts(self) -> csr_array:
        """How often each text has each n-gram."""
        rows, width = self.shape
        kind = np.int32 if rows * width < 2**31 else np.int64  # the shorter sorts twice as fast
        cells, counts = np.unique(
            (self.texts * width + self.numbers).astype(kind), return_counts=True
        )
        firsts = np.arange(rows + 1, dtype=kind) * width
        starts = np.searchsorted(cells, firsts).astype(kind)
        columns = cells - np.repeat(firsts[:-1], np.diff(starts))
        return csr_array((counts, columns, starts), shape=(rows, max(width, 1)))


def _numbered(values: object, texts: Numbers, size: int) -> tuple[Grams, pa.Array]:
    """The values as n-grams of `size` texts, and the value that each number stands for."""
    found = pa.array(values).dictionary_encode()
    numbers = found.indices.to_numpy().astype(np.int64)
    return Grams(numbers, texts, (size, len(found.dictionary))), found.dictionary


class Characters:
    """Those of all the texts, each of which is followed by a space."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._joined = " ".join([*texts, ""])
        self._codes = np.frombuffer(self._joined.encode("utf-32-le"), "<u4")
        self._ends = np.cumsum([len(text) + 1 for text in texts])

    @cached_property
    def _kinds(self) -> NDArray[np.uint8]:
        if (kinds := _kinds.take(self._codes)).all():
            return kinds
        for code in np.unique(self._codes[kinds == 0]).tolist():
            matches = (bool(pattern.match(chr(code))) for pattern in _PATTERNS)
            _kinds[code] = _KNOWN + sum(match << at for at, match in enumerate(matches))
        return _kinds.take(self._codes)

    def are(self, kind: str) -> Mask:
        return np.asarray(self._kinds & _BITS[kind] != 0)

    def count(self, marked: Mask) -> Numbers:
        return np.diff(np.searchsorted(np.flatnonzero(marked), self._ends), prepend=0)

    def tokens(self) -> tuple[Grams, list[str]]:
        """Each run of word characters or of line breaks, and each other character but a space."""
        runs, spaces = self.are("run"), self.are("space")
        goes_on = runs & np.roll(runs, 1) & (spaces == np.roll(spaces, 1))
        inside = runs | ~spaces
        opens, closes = inside & ~goes_on, inside & ~np.roll(goes_on, -1)
        raw = np.frombuffer(self._joined.encode(), np.uint8)
        edges = np.column_stack([np.flatnonzero(opens), np.flatnonzero(closes) + 1]).ravel()
        if len(raw) > len(self._codes):
            edges = np.flatnonzero(raw >> 6 != 0b10)[edges]  # where UTF-8 starts a character
        # Every second piece is what lies between two tokens.
        offsets = pa.py_buffer(np.append(edges, len(raw)))
        pieces = pa.LargeStringArray.from_buffers(len(edges), offsets, pa.py_buffer(raw))
        texts = np.repeat(np.arange(len(self._ends)), self.count(opens))
        tokens, names = _numbered(pieces.take(np.arange(0, len(edges), 2)), texts, len(self._ends))
        return tokens, names.to_numpy(zero_copy_only=False).tolist()


def longer(grams: Grams) -> tuple[Grams, Numbers, Numbers]:
    """The n-grams of one token more, and for each number, the two shorter ones that it spans."""
    size, width = grams.shape
    within = grams.texts[1:] == grams.texts[:-1]
    pairs = (grams.numbers[:-1] * width + grams.numbers[1:])[within]
    found, spanned = _numbered(pairs, grams.texts[1:][within], size)
    firsts, seconds = np.divmod(spanned.to_numpy(), max(width, 1))
    return found, firsts, seconds
