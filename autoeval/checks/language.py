"""How far a text reads like the answers to a prompt: in its topic, its words and their order.

There is no dictionary and no language model. The prompts and the opponents' answers say what the
language of an arena is, so code and other scripts need nothing of their own.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from autoeval.checks.words import Words, among, first_seen, occurrences
from autoeval.rating import Floats, Mask

_COMMON = 0.25  # a word of a larger share of the prompts says nothing of a topic
_LEAST_TOPICAL = 4  # distinct words that do, for a text to have a topic
_CLOSER = 0.1  # share of the other prompts that may fit a text better than its own
_LEAST_PAIRS = 15
_SALAD, _BINDING = 25, 2  # words in a row, and the most of them that are common or to the point
_IN_ORDER = 0.65  # real answers have about 0.9, and shuffled ones 0.5


class Language:
    """Each method takes one text for each prompt, in the order of the prompts.

    Args:
        usual: An opponent's answer to each prompt.
        given: Texts that are known to belong to each prompt, the prompt itself first.
        of_usual: The texts to be read are `usual`, of which none may be evidence for itself.
    """

    def __init__(self, usual: Words, given: Sequence[Words], *, of_usual: bool) -> None:
        self._of_usual, self._size = of_usual, len(usual.lengths)
        self._given = sum((words.present for words in given[1:]), given[0].present)
        self.lengths = usual.lengths + given[0].lengths  # of each prompt with its usual answer
        self._users = usual.present.sum(axis=0)  # of each word

        prompts = (given[0].present + usual.present).sum(axis=0)
        self._topical = (prompts > 0) & (prompts <= max(2, _COMMON * self._size))
        weights = np.log((self._size + 1) / np.maximum(prompts, 1)) * self._topical
        topics = csr_array(self._given * weights)
        lengths = np.sqrt((topics * topics).sum(axis=1)) + 1e-9
        self._topics = csr_array((topics * weights / lengths[:, None]).T)

        # Where all answers are short, as one-line programs are, fewer words must do.
        typical = np.median(usual.present @ self._topical.astype(np.float64))
        self._least_topical = min(_LEAST_TOPICAL, max(2, typical // 2))
        self._common = prompts > max(2, _COMMON * self._size)

        pairs, whole = usual.phrases(2)
        self._own_pairs = usual.owned(pairs)[whole]
        self._pairs = pairs[whole][first_seen(self._own_pairs)]

    def is_off_topic(self, texts: Words) -> Mask:
        """By the cosine of their TF-IDF vectors, many other prompts fit it as well as its own."""
        present = texts.present.astype(np.float64)
        fit = (present @ self._topics).toarray()
        closer = (fit >= fit.diagonal()[:, None]).sum(axis=1) - 1
        has_topic = present @ self._topical >= self._least_topical
        return np.asarray(has_topic & (closer > max(1, _CLOSER * self._size)))

    def is_disordered(self, texts: Words) -> Mask:
        """Its pairs of neighbouring words are hardly more usual than the same pairs reversed."""

        (pairs, whole), (backwards, _) = texts.phrases(2), texts.phrases(2, backwards=True)
        uses = occurrences(np.concatenate([pairs, backwards]), self._pairs)
        if self._of_usual:
            owned = np.concatenate([texts.owned(pairs), texts.owned(backwards)])
            uses = uses - among(owned, self._own_pairs)
        lead = np.subtract(*np.split(uses, 2)) * whole
        lead *= first_seen(texts.owned(pairs))
        right, telling = texts.total(lead > 0), texts.total(lead != 0)
        return (telling >= _LEAST_PAIRS) & (right < _IN_ORDER * telling)

    def has_word_salad(self, texts: Words) -> Mask:
        """A long stretch of one sentence has hardly a common word, or a word of its prompt's."""
        binding = np.cumsum(self._common[texts.numbers] | self._is_given(texts))
        bare = binding - np.roll(binding, _SALAD) <= _BINDING
        return texts.total(bare & (texts.places_in_sentence >= _SALAD)) > 0

    def common_share(self, texts: Words) -> Floats:
        return texts.total(self._common[texts.numbers]) / np.maximum(1, texts.lengths)

    def unknown_share(self, texts: Words) -> Floats:
        """Of its words, those that neither its prompt nor any opponent has."""
        known = self._is_given(texts) | (self._users[texts.numbers] > self._of_usual)
        return texts.total(~known) / np.maximum(1, texts.lengths)

    def rare_share(self, texts: Words) -> Floats:
        """Of its words, those that under two opponents have."""
        return texts.total(self._users[texts.numbers] < 2) / np.maximum(1, texts.lengths)

    def stray_share(self, texts: Words) -> Floats:
        """Of its words, those in paragraphs that have a topic, and no word of their prompt's."""
        topical = self._topical[texts.numbers]
        words, fitting = (
            np.bincount(texts.paragraphs, kept)[texts.paragraphs]
            for kept in (topical, topical & self._is_given(texts))
        )
        return texts.total((words > _LEAST_TOPICAL) & (fitting == 0)) / np.maximum(1, texts.lengths)

    def _is_given(self, texts: Words) -> Mask:
        if not texts.numbers.size:  # for no cell at all, SciPy gives a sparse array
            return np.zeros(0, bool)
        return np.asarray(self._given[texts.owners, texts.numbers])
