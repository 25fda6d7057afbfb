"""What an arena, or a frozen model, adds to the features of the light reward model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from data_schemas.messages import Conversation, Part


class Block(ABC):
    """Some dense features. The head standardises each, and learns its weight from the votes.

    Saved heads depend on every detail of a block's features.

    Attributes:
        versions: The exact weights of each model that it runs, by role. A saved head hands them
            back, and the block must then refuse any others.
        signals: Names of its leading features, whose learned weights the card shows.
    """

    versions: Mapping[str, str] = {}
    signals: Sequence[str] = ()

    @abstractmethod
    def __call__(self, conversations: Sequence[Conversation]) -> NDArray[np.float32]:
        """One row a conversation, whatever else is in the batch."""

    @abstractmethod
    def prior_sd(self, width: int) -> NDArray[np.float64]:
        """Of each of its `width` weights, in logits for a standard deviation of the feature."""

    def pictures(self, conversation: Conversation) -> list[Part]:
        """What it saw of the last response, such as a screenshot, for a report to show."""
        return []

    def close(self) -> None:  # noqa: B027 (not every block holds a model)
        """Frees the memory of a loaded model."""
