"""What is wrong with each of a model's pictures."""

from collections.abc import Sequence

import numpy as np

from autoeval.checks.text import Flags
from autoeval.data.images import load_image
from autoeval.rating import Floats
from data_schemas.messages import Part

_SIDE = 64  # pixels
_FLAT = 4.0  # standard deviation, of 255 levels
_NEAR = 4  # pixels: further than the grain of noise that was decoded from a latent
_GRAINY = 0.2  # correlation of pixels so near, which noise lacks
_ALIKE = 0.97  # correlation of two pictures, which survives rescaling and compression


def picture_flags(pictures: Sequence[Part]) -> Flags:
    """Each is the answer to another prompt."""
    pixels = np.stack([_thumbnail(picture) for picture in pictures])
    pixels -= pixels.mean(axis=(1, 2), keepdims=True)
    power = (pixels**2).mean(axis=(1, 2, 3)) + 1e-9
    neighbours = (pixels[:, _NEAR:] * pixels[:, :-_NEAR]).mean(axis=(1, 2, 3)) / power
    flat = pixels.reshape(len(pixels), -1) / np.sqrt(power * pixels[0].size)[:, None]
    return {
        "blank_picture": (power < _FLAT**2) | (neighbours < _GRAINY),
        "same_answer": (flat @ flat.T > _ALIKE).sum(axis=1) >= 3,
    }


def _thumbnail(picture: Part) -> Floats:
    return np.asarray(load_image(picture).resize((_SIDE, _SIDE), reducing_gap=2), np.float64)
