"""What the light reward model reads in the images of a text-to-image or a vision arena."""

from collections.abc import Mapping

from autoeval.errors import InputError
from autoeval.judges.light.blocks import Block
from autoeval.judges.light.visual.encoders import DEFAULT_ENCODER, Encoder
from autoeval.judges.light.visual.features import ROLE, Looks, Match
from autoeval.models.weights import pinned_weights
from autoeval.runtime.progress import note
from data_schemas.training import FeatureSettings


def visual_blocks(settings: FeatureSettings, versions: Mapping[str, str]) -> list[Block]:
    name = settings.image_encoder or DEFAULT_ENCODER
    encoder = Encoder(pinned_weights(name, versions.get(ROLE)))
    if encoder.reads_text:
        return [Match(encoder), Looks(encoder)] if settings.arena == "image" else [Match(encoder)]
    if settings.arena == "vision":
        # Both answers are about the same image, so its own features would cancel.
        raise InputError(
            f"{name} reads no text, so it cannot tell whether an answer fits an image. Name an "
            f"image encoder with a text tower, like {DEFAULT_ENCODER}."
        )
    note(f"{name} reads no text, so this judge cannot tell whether an image fits its prompt.")
    return [Looks(encoder)]
