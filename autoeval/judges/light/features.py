"""A conversation as the light reward model's input, for training and scoring alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from autoeval.data.images import images_in
from autoeval.errors import InputError
from autoeval.judges.light.blocks import Block
from autoeval.judges.light.text_features import LONGEST_TEXT, MEASURES, text_features
from autoeval.judges.light.turns import exchanges_of
from data_schemas.messages import Conversation
from data_schemas.training import FeatureSettings

_MEASURE_SD = 0.1


class Features(NamedTuple):
    """One row a conversation."""

    grams: csr_array
    dense: NDArray[np.float32]  # the measures of the text, then each block's features
    cut: NDArray[np.bool_]


class Featurizer:
    """Features of the text, and the blocks that the settings add.

    Attributes:
        prior_sd: Of each dense feature's weight. Known after the first call, as is `signals`.
        signals: Where each named dense feature is.
    """

    def __init__(
        self, settings: FeatureSettings, versions: Mapping[str, str] | None = None
    ) -> None:
        """`versions` are those that a saved head was trained on."""
        self.settings = FeatureSettings(
            **settings.model_dump(include=set(FeatureSettings.model_fields))
        )
        self.blocks = list(_blocks(settings, versions or {}))
        self.versions = {role: at for block in self.blocks for role, at in block.versions.items()}
        self.prior_sd = np.zeros(0)
        self.signals: dict[str, int] = {}

    def __call__(self, conversations: Sequence[Conversation]) -> Features:
        if self.settings.arena not in ("image", "vision") and any(map(images_in, conversations)):
            raise InputError(
                f"A conversation holds an image, and this judge is for a {self.settings.arena} "
                "arena. Train one on votes with images, or leave such battles out."
            )
        exchanges, averaging = exchanges_of(conversations)
        grams, measures = text_features(exchanges)
        dense, priors = [averaging @ measures], [np.full(MEASURES, _MEASURE_SD)]
        for block in self.blocks:
            start = sum(map(len, priors))
            self.signals |= {name: start + at for at, name in enumerate(block.signals)}
            dense.append(block(conversations))
            priors.append(block.prior_sd(dense[-1].shape[1]))
        self.prior_sd = np.concatenate(priors)
        too_long = np.array([max(map(len, exchange)) > LONGEST_TEXT for exchange in exchanges])
        if (np.diff(averaging.indptr) != 1).any():
            grams = (averaging @ grams).sorted_indices()
        return Features(
            grams.astype(np.float32, copy=False),
            np.hstack(dense).astype(np.float32),
            averaging @ too_long > 0,
        )

    def close(self) -> None:
        for block in self.blocks:
            block.close()


def _blocks(settings: FeatureSettings, versions: Mapping[str, str]) -> Iterator[Block]:
    # Imported late: each brings its own libraries.
    if settings.features:
        from autoeval.judges.light.frozen import FrozenFeatures

        yield FrozenFeatures(settings.features, versions)
    if settings.arena in ("image", "vision"):
        from autoeval.judges.light.visual import visual_blocks

        yield from visual_blocks(settings, versions)
    elif settings.arena == "code":
        from autoeval.judges.light.code import code_blocks

        yield from code_blocks(settings, versions)
