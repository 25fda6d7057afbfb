"""Which kind of reward model a checkpoint makes."""

from typing import Literal

from transformers.models.auto.modeling_auto import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES as VISION_LANGUAGE,
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES as CLASSIFIERS,
)

from autoeval.errors import InputError
from autoeval.judges.neural.classifier import load_classifier
from autoeval.judges.neural.dual_encoder import DUAL_ENCODERS, load_dual_encoder
from autoeval.judges.neural.reward_model import Backbone, RewardModel
from autoeval.judges.neural.vision_language import head_file, load_vision_language

Kind = Literal["classifier", "dual encoder", "vision-language"]


def kind_of(backbone: Backbone) -> Kind:
    config = backbone.config
    if config.model_type in DUAL_ENCODERS:
        return "dual encoder"
    if config.model_type in VISION_LANGUAGE and hasattr(config, "vision_config"):
        # Some, like Gemma 3, also make a standard classifier, which is the better one for text.
        only_way = config.model_type not in CLASSIFIERS
        if only_way or backbone.for_images or head_file(backbone):
            return "vision-language"
    return "classifier"


def load_reward_model(backbone: Backbone) -> RewardModel:
    """Loads any backbone on the CPU. Whether a new head is acceptable is the caller's to say."""
    if (kind := kind_of(backbone)) == "vision-language":
        return load_vision_language(backbone)
    if backbone.image_splitting is not None:
        raise InputError(
            f"image_splitting is for vision-language models, not {backbone.name}. Unset it."
        )
    return load_dual_encoder(backbone) if kind == "dual encoder" else load_classifier(backbone)
