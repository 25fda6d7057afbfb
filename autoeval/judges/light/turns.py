"""Features of a conversation, as a weighted mean of those of its exchanges."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from autoeval.data.conversations import text_of, without_lone_surrogates
from data_schemas.messages import Conversation

_LAST_TURN_SHARE = 2 / 3  # earlier turns share the rest


def exchanges_of(conversations: Sequence[Conversation]) -> tuple[list[tuple[str, str]], csr_array]:
    """Each response with the user's message before it, and the matrix that averages over them."""
    turns = [exchanges_in(conversation) for conversation in conversations]
    exchanges = [exchange for own in turns for exchange in own]
    shares = [share for own in turns for share in _shares(len(own))]
    starts = np.cumsum([0, *map(len, turns)])
    return exchanges, csr_array((shares, np.arange(len(exchanges)), starts))


def exchanges_in(conversation: Conversation) -> list[tuple[str, str]]:
    """Each response with the user's message before it."""
    exchanges, prompt = [], ""
    for turn in conversation:
        if turn.role == "user":
            prompt = without_lone_surrogates(text_of(turn))
        elif turn.role == "assistant":
            exchanges.append((prompt, without_lone_surrogates(text_of(turn))))
    return exchanges


def _shares(turns: int) -> list[float]:
    if turns == 1:
        return [1.0]
    return [(1 - _LAST_TURN_SHARE) / (turns - 1)] * (turns - 1) + [_LAST_TURN_SHARE]
