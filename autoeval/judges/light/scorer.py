"""The light reward model: a linear head on fixed features. Scoring with it needs no torch."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from autoeval.judges.light.features import Features, Featurizer
from autoeval.judges.light.text_features import MEASURES
from autoeval.judges.scorer import Scorer, Scores
from autoeval.rating import Floats
from data_schemas.messages import Conversation, Part
from data_schemas.training import Signal

WEIGHTS_FILE = "light.safetensors"
BENDS = (-1.0, 0.0, 1.0)  # standard deviations at which a measure's effect may change slope

_FARTHEST = 5.0  # standard deviations: an odd response must not earn an unbounded reward


def dense_inputs(dense: NDArray[np.float32], centre: Floats, spread: Floats) -> Floats:
    """The standardised features, then the text measures again past each of BENDS."""
    standard = ((dense - centre) / spread).clip(-_FARTHEST, _FARTHEST)
    return np.hstack([standard, *((standard[:, :MEASURES] - bend).clip(0) for bend in BENDS)])


@dataclass(frozen=True)
class LightHead:
    """The weights, and how firmly the votes fixed them, which an update starts from."""

    centre: Floats
    spread: Floats
    gram_weights: Floats
    dense_weights: Floats
    offsets: Floats  # tie and both-bad
    gram_evidence: Floats  # the loss's curvature: its diagonal here, all of it below
    dense_evidence: Floats

    def score(self, features: Features) -> Scores:
        dense = dense_inputs(features.dense, self.centre, self.spread)
        rewards = features.grams @ self.gram_weights + (dense * self.dense_weights).sum(axis=1)
        return Scores(rewards, features.cut)

    def to_bytes(self) -> bytes:
        return save({name: np.asarray(array, "<f4") for name, array in asdict(self).items()})

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(**{name: array.astype(np.float64) for name, array in load(stored).items()})


class LightScorer(Scorer):
    def __init__(self, head: LightHead, featurizer: Featurizer) -> None:
        self.head = head
        self.featurizer = featurizer
        self.runs_code = featurizer.settings.run_code
        self.costly = bool(featurizer.versions) or self.runs_code

    def score(self, conversations: Sequence[Conversation]) -> Scores:
        if not conversations:
            return Scores(np.zeros(0), np.zeros(0, dtype=bool))
        return self.head.score(self.featurizer(conversations))

    def pictures(self, conversation: Conversation) -> list[Part]:
        return [each for block in self.featurizer.blocks for each in block.pictures(conversation)]

    def signals(self, batches: Iterable[Features]) -> list[Signal]:
        """The named features; then, as one each, the text's and all others in these `batches`."""
        head, named = self.head, self.featurizer.signals
        if not named:
            return []
        levels = np.repeat(np.array([[0], [1]], np.float32), len(head.centre), axis=1)
        none, full = dense_inputs(levels, head.centre, head.spread)
        worth = (full - none) * head.dense_weights
        columns, parts = list(named.values()), []
        for features in batches:
            standard = dense_inputs(features.dense, head.centre, head.spread)
            each = standard * head.dense_weights
            from_blocks = each[:, MEASURES : len(head.centre)].sum(axis=1)
            text = head.score(features).rewards - from_blocks
            others = from_blocks - each[:, columns].sum(axis=1)
            parts.append(np.column_stack([each[:, columns], text, others]))
        names, weights = [*named, "text reward", "other features"], [*worth[columns], 1, 1]
        spreads = np.vstack(parts).std(axis=0)
        return [
            Signal(name=name, weight=weight, contribution=spread)
            for name, weight, spread in zip(names, weights, spreads, strict=True)
        ]

    def close(self) -> None:
        self.featurizer.close()
