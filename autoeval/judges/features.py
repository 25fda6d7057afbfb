"""A conversation as the light reward model's input, for training and scoring alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from autoeval.conversations import text_of
from autoeval.judges.frozen import FrozenFeatures
from autoeval.judges.text_features import LONGEST_TEXT, text_features
from data_schemas.messages import Conversation

_LAST_TURN_SHARE = 2 / 3  # earlier turns share the rest


class Features(NamedTuple):
    """One row a conversation."""

    grams: csr_array
    dense: NDArray[np.float32]  # the measures of the text, then any language model's features
    cut: NDArray[np.bool_]


class Featurizer:
    """Features of the text, and those of a frozen language model if one is named."""

    def __init__(self, language_model: str | None = None, version: str | None = None) -> None:
        self.frozen = FrozenFeatures(language_model, version) if language_model else None
        self.version = self.frozen.weights.version if self.frozen else None

    def __call__(self, conversations: Sequence[Conversation]) -> Features:
        turns = [_exchanges(conversation) for conversation in conversations]
        exchanges = [exchange for own in turns for exchange in own]
        grams, dense = text_features(exchanges)
        if self.frozen:
            dense = np.hstack([dense, self.frozen(exchanges)])
        shares = [share for own in turns for share in _shares(len(own))]
        starts = np.cumsum([0, *map(len, turns)])
        averaging = csr_array((shares, np.arange(len(exchanges)), starts))
        cut = [any(len(text) > LONGEST_TEXT for pair in own for text in pair) for own in turns]
        return Features(
            (averaging @ grams).astype(np.float32),
            (averaging @ dense).astype(np.float32),
            np.array(cut),
        )

    def close(self) -> None:
        if self.frozen:
            self.frozen.close()


def _exchanges(conversation: Conversation) -> list[tuple[str, str]]:
    """Each response with the user's message before it."""
    exchanges, prompt = [], ""
    for turn in conversation:
        if turn.role == "user":
            prompt = text_of(turn)
        elif turn.role == "assistant":
            exchanges.append((prompt, text_of(turn)))
    return exchanges


def _shares(turns: int) -> list[float]:
    if turns == 1:
        return [1.0]
    return [(1 - _LAST_TURN_SHARE) / (turns - 1)] * (turns - 1) + [_LAST_TURN_SHARE]
