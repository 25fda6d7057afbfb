"""The blocks of the visual arenas: how a response's images look, and how images fit the words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from autoeval.data.conversations import text_of
from autoeval.data.images import encoded, image_part, images_in
from autoeval.judges.light.blocks import Block
from autoeval.judges.light.turns import exchanges_of
from autoeval.judges.light.visual.encoders import Encoder, Vectors
from data_schemas.messages import Conversation, Part

ROLE = "image_encoder"


class EncoderBlock(Block):
    """Features from a frozen image encoder."""

    total_sd = 3.0  # of all their weights together, so that a wider encoder is no freer

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.versions = {ROLE: encoder.weights.version}

    def prior_sd(self, width: int) -> NDArray[np.float64]:
        return np.full(width, self.total_sd / np.sqrt(width))

    def close(self) -> None:
        self.encoder.close()


class Looks(EncoderBlock):
    """The mean vector of each response's images. A response without any looks like a blank one."""

    def __call__(self, conversations: Sequence[Conversation]) -> Vectors:
        shown = [turn.drawn or [_blank()] for own in conversations for turn in _turns(own)]
        vectors = self.encoder.images([part for parts in shown for part in parts])
        return _by_conversation(_means(vectors, shown), conversations)


class Match(EncoderBlock):
    """The cosine between images and words, or 0 where either is missing."""

    signals = ("image-text match",)

    def __call__(self, conversations: Sequence[Conversation]) -> Vectors:
        pairs = [turn.pair() for own in conversations for turn in _turns(own)]
        whole = [at for at, (parts, text) in enumerate(pairs) if parts and text.strip()]
        features = np.zeros((len(pairs), 1), np.float32)
        if whole:
            shown = [pairs[at][0] for at in whole]
            texts = self.encoder.texts([pairs[at][1] for at in whole])
            images = self.encoder.images([part for parts in shown for part in parts])
            features[whole, 0] = (_means(images[:, : texts.shape[1]], shown) * texts).sum(axis=1)
        return _by_conversation(features, conversations)


class _Turn(NamedTuple):
    prompt: str  # all that the user has asked so far: "make it darker" describes no image
    given: list[Part]  # the user's latest images
    answer: str
    drawn: list[Part]

    def pair(self) -> tuple[list[Part], str]:
        """The images and the words that should agree."""
        return (self.drawn, self.prompt) if self.drawn else (self.given, self.answer)


def _turns(conversation: Conversation) -> list[_Turn]:
    turns: list[_Turn] = []
    given: list[Part] = []
    asked: list[str] = []
    for message in conversation:
        if message.role == "assistant":
            turns.append(_Turn(" ".join(asked), given, text_of(message), images_in((message,))))
        else:
            given = images_in((message,)) or given
        if message.role == "user":
            asked.append(text_of(message))
    return turns


def _blank() -> Part:
    return image_part(encoded(Image.new("RGB", (64, 64), "black"), "BMP"))


def _means(vectors: Vectors, groups: Sequence[Sequence[Part]]) -> Vectors:
    ends = np.cumsum([len(group) for group in groups])
    return np.stack([own.mean(axis=0) for own in np.split(vectors, ends[:-1])])


def _by_conversation(turns: Vectors, conversations: Sequence[Conversation]) -> Vectors:
    return np.asarray(exchanges_of(conversations)[1] @ turns, np.float32)
