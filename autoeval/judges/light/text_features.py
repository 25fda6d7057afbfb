"""What the light reward model reads in a response: its n-grams, and measures of its form.

Saved models depend on every detail here. Any change needs a new FEATURES_VERSION, with the old
definition kept for the models that were trained on it.
"""

import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise

import mmh3
import numpy as np
import polars as pl
import regex
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, vstack

from autoeval.judges.light.grams import Characters, Grams, Numbers, longer

FEATURES_VERSION = 1
BUCKETS = 2**18
MEASURES = 35
LONGEST_TEXT = 50_000  # characters read of one message

_BATCH_CHARACTERS = 1_000_000  # whose arrays take some 50 MB in each thread
_MOST_THREADS = 8  # past that, they wait for Python
_LAYOUT = (
    r"\n\n",
    r"(?m)^[ \t]*[-*+•][ \t]",
    r"(?m)^[ \t]*\d+[.)][ \t]",
    r"(?m)^#{1,6}[ \t]",
    r"\*\*[^*\n]+\*\*",
    r"```",
    r"[.!?](?:\s|$)",
    r"[?\uff1f\u061f]",
    r"[!\uff01]",
)
_FENCES, _SENTENCES = 5, 6  # their places in _LAYOUT
_FINISHED = regex.compile(r"[\p{Sentence_Terminal}\p{Pe}\p{Pf}\"'`*]")


def threads() -> ThreadPoolExecutor:
    """As many as polars takes, which heeds a container's share of the cores."""
    return ThreadPoolExecutor(min(pl.thread_pool_size(), _MOST_THREADS))


def text_features(exchanges: Sequence[tuple[str, str]]) -> tuple[csr_array, NDArray[np.float64]]:
    """For each prompt and response: hashed word 1- and 2-grams of unit length, and MEASURES."""
    # By prompt, so that a batch reads each once for all its responses.
    places = {exchange: at for at, exchange in enumerate(sorted(set(exchanges)))}
    read = [(prompt[:LONGEST_TEXT], response[:LONGEST_TEXT]) for prompt, response in places]
    sizes = np.cumsum([len(prompt) + len(response) for prompt, response in read])
    starts = np.unique(sizes // _BATCH_CHARACTERS, return_index=True)[1].tolist()
    batches = [read[start:end] for start, end in pairwise([*starts, len(read)])]
    with threads() as pool:
        grams, measures = zip(*pool.map(_features, batches), strict=True)
    rows = [places[exchange] for exchange in exchanges]
    return vstack(grams, "csr")[rows], np.vstack(measures)[rows]


def _features(exchanges: Sequence[tuple[str, str]]) -> tuple[csr_array, NDArray[np.float64]]:
    batch = _Batch(exchanges)
    measures = [*batch.style(), *batch.degeneration(), *batch.relevance()]
    return batch.hashed(), np.array(measures, np.float64).T


class _Batch:
    """Its texts are the responses, and then their distinct prompts."""

    def __init__(self, exchanges: Sequence[tuple[str, str]]) -> None:
        prompts = {prompt: at for at, prompt in enumerate(dict(exchanges), len(exchanges))}
        self.prompts, self.responses = list(prompts), [response for _, response in exchanges]
        self.own = slice(len(exchanges))
        self.asked = np.array([prompts[prompt] for prompt, _ in exchanges])
        texts = [*self.responses, *prompts]
        self.characters = Characters(texts)
        self.tokens, self.names = Characters([text.lower() for text in texts]).tokens()
        self.bigrams, self.firsts, self.seconds = longer(self.tokens)
        self.trigrams = longer(self.bigrams)[0].counts()
        is_word = np.array([name[0].isalnum() for name in self.names], bool)
        self.words = self.tokens.where(is_word[self.tokens.numbers])
        self.vocabulary = self.words.counts()
        self.word_counts, self.token_counts = self.words.totals()[self.own], self.tokens.totals()
        self.lengths = np.array(list(map(len, self.names)), np.int64)
        self.lines = [
            list(filter(None, map(str.strip, one.splitlines()))) for one in self.responses
        ]
        marks = (pl.first().str.count_matches(mark).alias(mark) for mark in _LAYOUT)
        self.layout = pl.DataFrame([self.responses]).select(marks).to_numpy().T

    def hashed(self) -> csr_array:
        names = np.array([name.encode() for name in self.names], object)
        spelled = chain(names, (names + b" ")[self.firsts] + names[self.seconds])
        buckets = np.abs(np.fromiter(map(mmh3.hash, spelled), np.int64)) % BUCKETS
        numbers = np.concatenate([self.tokens.numbers, len(names) + self.bigrams.numbers])
        texts = np.concatenate([self.tokens.texts, self.bigrams.texts])
        grams = Grams(buckets[numbers], texts, (self.tokens.shape[0], BUCKETS)).counts()[self.own]
        grams.data = 1 + np.log(grams.data)
        grams.data /= np.repeat(np.sqrt(grams.power(2).sum(axis=1)), _distinct(grams))
        grams.data = grams.data.astype(np.float32)
        return grams

    def style(self) -> Iterator[ArrayLike]:
        sizes, layout = np.array(list(map(len, self.responses))), self.layout.astype(np.int64)
        layout[_SENTENCES] += self._how_many("terminal")[self.own]
        lines = list(map(len, self.lines))
        yield from np.log1p(np.vstack([sizes, self.token_counts[self.own], lines, layout]))
        yield from (self._how_many(kind)[self.own] / (sizes + 1) for kind in ("digit", "capital"))
        letters = self.words.totals(self.lengths.clip(max=20)[self.words.numbers])
        yield letters[self.own] / self.word_counts.clip(1)

    def degeneration(self) -> Iterator[ArrayLike]:
        """Loops, and answers that are empty or stop short."""
        raw = [response.encode() for response in self.responses]
        sizes, compressed = np.array([(len(one), len(zlib.compress(one))) for one in raw]).T
        vocabulary, trigrams = _distinct(self.vocabulary)[self.own], self.trigrams[self.own]
        yield from (compressed / (sizes + 20), np.log1p(compressed))
        yield from (vocabulary / (self.word_counts + 1), np.log1p(vocabulary))
        yield _repeated_share(_distinct(trigrams), trigrams.sum(axis=1))
        yield _repeated_share(*np.array([(len(set(one)), len(one)) for one in self.lines]).T)
        yield [bool(_FINISHED.match(response.rstrip()[-1:])) for response in self.responses]
        yield from (self.layout[_FENCES] % 2, self.token_counts[self.own] == 0)

    def relevance(self) -> Iterator[ArrayLike]:
        """Whether a response takes up the prompt's words, numbers and script, or just echoes it."""
        own, asked, words = self.own, self.asked, self.words
        vocabulary, asked_for = self.vocabulary[own], self.vocabulary[asked]
        in_prompts = words.where(words.texts >= len(self.responses))
        names = [self.names[number] for number in in_prompts.numbers.tolist()]
        content = in_prompts.where(np.array([len(w) > 3 or not w.isascii() for w in names], bool))
        numbers = in_prompts.where(np.array([word.isdigit() for word in names], bool))
        topic, totals = content.counts()[asked], words.totals()
        places = np.arange(len(words.texts)) - np.repeat(totals.cumsum() - totals, totals)
        yield from (_share_in(asked_for, vocabulary), _share_in(topic, vocabulary))
        yield _share_in(topic, words.where(places < 30).counts()[own])
        yield from (
            _share_in(vocabulary, asked_for),
            _share_in(numbers.counts()[asked], vocabulary),
        )
        bigrams = self.bigrams.counts()
        yield from (self._share_spelled(), _share_in(bigrams[asked], bigrams[own]))
        trigrams = self.trigrams[own]
        yield (trigrams * self.trigrams[asked].sign()).sum(axis=1) / (trigrams.sum(axis=1) + 1)
        letters = self._how_many("letter")
        foreign = (letters - self._how_many("latin")) / (letters + 1)
        size = np.log1p(self.token_counts)
        yield from (abs(foreign[asked] - foreign[own]), abs(size[own] - size[asked]))
        yield size[own] * size[asked]

    def _share_spelled(self) -> NDArray[np.float64]:
        """Of the runs of three characters in the prompt's start, those in the response's."""
        starts = [prompt[:2000].lower() for prompt in self.prompts]
        spellings = [list({one[at : at + 3] for at in range(len(one) - 2)}) for one in starts]
        asked = pl.Series(spellings, dtype=pl.List(pl.String))[self.asked - len(self.responses)]
        rows = np.repeat(np.arange(len(asked)), sizes := asked.list.len().to_numpy())
        answers = pl.Series([response[:4000].lower() for response in self.responses])[rows]
        found = answers.str.contains(asked.explode(empty_as_null=False), literal=True)
        return np.asarray(np.bincount(rows, found.to_numpy(), len(asked)) / (sizes + 1))

    def _how_many(self, kind: str) -> Numbers:
        return self.characters.count(self.characters.are(kind))


def _distinct(counts: csr_array) -> Numbers:
    return np.diff(counts.indptr).astype(np.int64)


def _repeated_share(distinct: Numbers, total: Numbers) -> NDArray[np.float64]:
    return np.asarray((total - distinct) / total.clip(1))


def _share_in(items: csr_array, others: csr_array) -> NDArray[np.float64]:
    return _distinct(items * others) / (_distinct(items) + 1)
