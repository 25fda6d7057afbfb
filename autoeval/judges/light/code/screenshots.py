"""A frozen image encoder's view of a rendered page."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from autoeval.data.images import encoded, image_part
from autoeval.judges.light.code.behaviour import Behaviour
from autoeval.judges.light.visual.encoders import Encoder
from autoeval.judges.light.visual.features import ROLE, EncoderBlock
from autoeval.models.weights import pinned_weights
from autoeval.sandbox.pages import VIEWPORT
from data_schemas.messages import Conversation


class EncodedScreenshots(EncoderBlock):
    """An answer without a screenshot is given that of an empty page."""

    total_sd = 0.5

    def __init__(self, behaviour: Behaviour, model: str, versions: Mapping[str, str]) -> None:
        super().__init__(Encoder(pinned_weights(model, versions.get(ROLE))))
        self._behaviour = behaviour

    def __call__(self, conversations: Sequence[Conversation]) -> NDArray[np.float32]:
        size = VIEWPORT["width"], VIEWPORT["height"]
        empty = image_part(encoded(Image.new("RGB", size, "white")))
        screenshots = self._behaviour.screenshots(conversations)
        return self.encoder.images([screenshot or empty for screenshot in screenshots])
