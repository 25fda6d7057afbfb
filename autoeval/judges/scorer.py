"""What a pointwise reward model has to offer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from data_schemas.messages import Conversation


class Scores(NamedTuple):
    rewards: NDArray[np.float64]
    cut: NDArray[np.bool_]  # whether the conversation was too long to be read whole


class Scorer(Protocol):
    def score(self, conversations: Sequence[Conversation]) -> Scores:
        """A reward for the last message of each conversation, whatever else is in the batch."""
        ...

    def close(self) -> None:
        """Frees the memory of a loaded model. Scoring again loads it again."""
        ...


@runtime_checkable
class Portable(Protocol):
    """A scorer that workers can load for themselves."""

    @property
    def gpus(self) -> int | None:
        """What one copy runs on. None if its weights are only in this process's memory."""
        ...
