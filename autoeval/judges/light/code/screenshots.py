"""A frozen image encoder's view of a rendered page."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from autoeval.data.images import encoded, image_part
from autoeval.judges.light.blocks import Block
from autoeval.judges.light.code.behaviour import Behaviour
from autoeval.judges.light.visual.encoders import Encoder
from autoeval.judges.light.visual.features import ROLE
from autoeval.models.weights import pinned_weights
from autoeval.sandbox.pages import VIEWPORT
from data_schemas.messages import Conversation

_SD = 0.5  # of the whole vector, so that a wider encoder is no freer


class EncodedScreenshots(Block):
    """An answer without a screenshot is given that of an empty page."""

    def __init__(self, behaviour: Behaviour, model: str, versions: Mapping[str, str]) -> None:
        self._behaviour = behaviour
        self._encoder = Encoder(pinned_weights(model, versions.get(ROLE)))
        self.versions = {ROLE: self._encoder.weights.version}

    def __call__(self, conversations: Sequence[Conversation]) -> NDArray[np.float32]:
        size = VIEWPORT["width"], VIEWPORT["height"]
        empty = image_part(encoded(Image.new("RGB", size, "white")))
        screenshots = self._behaviour.screenshots(conversations)
        return self._encoder.images([screenshot or empty for screenshot in screenshots])

    def prior_sd(self, width: int) -> NDArray[np.float64]:
        return np.full(width, _SD / np.sqrt(width))

    def close(self) -> None:
        self._encoder.close()
