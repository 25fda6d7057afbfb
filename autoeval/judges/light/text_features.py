"""What the light reward model reads in a response: its n-grams, and measures of its form.

Saved models depend on every detail here. Any change needs a new FEATURES_VERSION, with the old
definition kept for the models that were trained on it.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from math import log1p

import mmh3
import numpy as np
import regex
from numpy.typing import NDArray
from scipy.sparse import csr_array

FEATURES_VERSION = 1
BUCKETS = 2**18
MEASURES = 35
LONGEST_TEXT = 50_000  # characters read of one message

# Scripts written without spaces give one token a character, so that their words become n-grams.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_TOKEN = regex.compile(rf"[{_UNSPACED}]|[\w--[{_UNSPACED}]]+|\n+|[^\w\s]", regex.V1)
_LAYOUT = [
    regex.compile(pattern, regex.MULTILINE)
    for pattern in (
        r"\n\n",
        r"^[ \t]*[-*+•][ \t]",
        r"^[ \t]*\d+[.)][ \t]",
        r"^#{1,6}[ \t]",
        r"\*\*[^*\n]+\*\*",
        r"```",
        r"[.!?](?:\s|$)|[\p{Sentence_Terminal}](?<![.!?])",
        r"[?\uff1f\u061f]",
        r"[!\uff01]",
    )
]
_FINISHED = regex.compile(r"[\p{Sentence_Terminal}\p{Pe}\p{Pf}\"'`*]")
_DIGIT, _CAPITAL = regex.compile(r"\d"), regex.compile(r"\p{Lu}")
_LETTERS, _LATIN = regex.compile(r"\p{L}+"), regex.compile(r"\p{Latin}+")


class _Text:
    def __init__(self, text: str) -> None:
        self.text = text[:LONGEST_TEXT]
        self.tokens: list[str] = _TOKEN.findall(self.text.lower())
        self.words = [token for token in self.tokens if token[0].isalnum()]
        self.vocabulary = set(self.words)
        self.bigrams = list(pairwise(self.tokens))
        self.trigrams = list(zip(self.tokens, self.tokens[1:], self.tokens[2:], strict=False))
        self.lines = [line.strip() for line in self.text.splitlines() if line.strip()]

    def foreign_share(self) -> float:
        if self.text.isascii():
            return 0.0
        letters, latin = (sum(map(len, kind.findall(self.text))) for kind in (_LETTERS, _LATIN))
        return (letters - latin) / (letters + 1)


class _Prompt(_Text):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        start = self.text[:2000].lower()
        self.spellings = {start[at : at + 3] for at in range(len(start) - 2)}
        self.content = {word for word in self.vocabulary if len(word) > 3 or not word.isascii()}
        self.numbers = {word for word in self.vocabulary if word.isdigit()}
        self.pairs, self.echoes = set(self.bigrams), set(self.trigrams)
        self.foreign = self.foreign_share()


def text_features(exchanges: Sequence[tuple[str, str]]) -> tuple[csr_array, NDArray[np.float64]]:
    """For each prompt and response: hashed word 1- and 2-grams of unit length, and MEASURES."""
    # By prompt, so that each is read once for all its responses.
    order = sorted(range(len(exchanges)), key=exchanges.__getitem__)
    measures = np.empty((len(exchanges), MEASURES))

    def grams() -> Iterator[tuple[NDArray[np.int32], NDArray[np.float64]]]:
        """Hashed as they come, since as strings they take many times the room of the text."""
        for text, rows in groupby(order, lambda row: exchanges[row][0]):
            prompt = _Prompt(text)
            for row in rows:
                response = _Text(exchanges[row][1])
                measures[row] = [
                    *_style(response),
                    *_degeneration(response),
                    *_relevance(prompt, response),
                ]
                yield _hashed(chain(response.tokens, map(" ".join, response.bigrams)))

    buckets, weights = zip(*grams(), strict=True)
    starts = np.cumsum([0, *map(len, buckets)], dtype=np.int32)
    cells = np.concatenate(weights), np.concatenate(buckets), starts
    return csr_array(cells, shape=(len(order), BUCKETS))[np.argsort(order)], measures


def _hashed(grams: Iterable[str]) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    hashes = np.fromiter(map(mmh3.hash, grams), np.int64)
    buckets, counts = np.unique(np.abs(hashes) % BUCKETS, return_counts=True)
    weights = 1 + np.log(counts)
    return buckets.astype(np.int32), weights / np.sqrt(weights @ weights)


def _style(response: _Text) -> list[float]:
    text = response.text
    return [
        log1p(len(text)),
        log1p(len(response.tokens)),
        log1p(len(response.lines)),
        *(log1p(len(pattern.findall(text))) for pattern in _LAYOUT),
        len(_DIGIT.findall(text)) / (len(text) + 1),
        len(_CAPITAL.findall(text)) / (len(text) + 1),
        sum(min(len(word), 20) for word in response.words) / max(len(response.words), 1),
    ]


def _degeneration(response: _Text) -> list[float]:
    """Loops, and answers that are empty or stop short."""
    raw = response.text.encode(errors="replace")
    compressed = len(zlib.compress(raw))
    return [
        compressed / (len(raw) + 20),
        log1p(compressed),
        len(response.vocabulary) / (len(response.words) + 1),
        log1p(len(response.vocabulary)),
        _repeated_share(response.trigrams),
        _repeated_share(response.lines),
        bool(_FINISHED.match(response.text.rstrip()[-1:])),
        response.text.count("```") % 2,
        not response.tokens,
    ]


def _repeated_share(items: Sequence[object]) -> float:
    return 1 - len(set(items)) / len(items) if items else 0.0


def _relevance(prompt: _Prompt, response: _Text) -> list[float]:
    """Whether the response takes up the prompt's words, numbers and script, or merely echoes it."""
    start = response.text[:4000].lower()
    asked, answered = log1p(len(prompt.tokens)), log1p(len(response.tokens))
    return [
        _share_in(prompt.vocabulary, response.vocabulary),
        _share_in(prompt.content, response.vocabulary),
        _share_in(prompt.content, set(response.words[:30])),
        _share_in(response.vocabulary, prompt.vocabulary),
        _share_in(prompt.numbers, response.vocabulary),
        sum(map(start.__contains__, prompt.spellings)) / (len(prompt.spellings) + 1),
        len(prompt.pairs.intersection(response.bigrams)) / (len(prompt.pairs) + 1),
        sum(map(prompt.echoes.__contains__, response.trigrams)) / (len(response.trigrams) + 1),
        abs(prompt.foreign - response.foreign_share()),
        abs(answered - asked),
        answered * asked,
    ]


def _share_in(items: set[str], others: set[str]) -> float:
    return len(items & others) / (len(items) + 1)
