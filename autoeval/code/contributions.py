"""How much of a hybrid reward comes from the text, to set beside the named signals."""

from collections.abc import Iterable

import numpy as np

from autoeval.judges.features import Features
from autoeval.judges.light import LightScorer
from autoeval.judges.text_features import MEASURES
from data_schemas.training import Signal


def with_text_reward(scorer: LightScorer, batches: Iterable[Features]) -> list[Signal]:
    """The named signals, then the text's n-grams and measures as one, then all else as one."""
    if not (signals := scorer.signals()):
        return []
    head, text, others = scorer.head, [], []
    named = list(scorer.featurizer.signals.values())
    for features in batches:
        dense = features.dense.copy()
        dense[:, named] = head.centre[named]
        unnamed = head.score(features._replace(dense=dense)).rewards
        dense[:, MEASURES:] = head.centre[MEASURES:]
        text.append(head.score(features._replace(dense=dense)).rewards)
        others.append(unnamed - text[-1])
    return signals + [
        Signal(name=name, weight=1, spread=np.concatenate(rewards).std())
        for name, rewards in (("text reward", text), ("other features", others))
    ]
