"""What a pointwise reward model has to offer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_schemas.messages import Conversation, Part


class Scores(NamedTuple):
    rewards: NDArray[np.float64]
    cut: NDArray[np.bool_]  # whether the conversation was too long to be read whole


class Scorer(ABC):
    """A reward model. What it can do besides scoring, it declares here.

    Attributes:
        gpus: What one copy runs on, if workers can load it for themselves. Otherwise None.
        costly: Whether scoring runs a model or a program.
        inspectable: Whether the lens can look inside it.
        runs_code: Whether it runs the programs in the answers that it scores.
    """

    gpus: int | None = None
    costly = True
    inspectable = False
    runs_code = False

    @abstractmethod
    def score(self, conversations: Sequence[Conversation]) -> Scores:
        """A reward for the last message of each conversation, whatever else is in the batch."""

    def pictures(self, conversation: Conversation) -> list[Part]:
        """What it made of the response in order to score it, such as a screenshot."""
        return []

    def close(self) -> None:  # noqa: B027 (not every scorer holds a model)
        """Frees the memory of a loaded model. Scoring again loads it again."""
