"""Which kind of reward model a checkpoint makes."""

from typing import Literal

import torch
from transformers import PreTrainedConfig
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES as VISION_LANGUAGE,
)
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES as CLASSIFIERS,
)

from autoeval.errors import InputError
from autoeval.judges.neural.classifier import load_classifier, load_config
from autoeval.judges.neural.dual_encoder import DUAL_ENCODERS, load_dual_encoder
from autoeval.judges.neural.reward_model import RewardModel
from autoeval.judges.neural.vision_language import head_file, load_vision_language
from autoeval.models.loading import Checkpoint

Kind = Literal["classifier", "dual encoder", "vision-language"]


def kind_of(checkpoint: Checkpoint, config: PreTrainedConfig, for_images: bool = False) -> Kind:
    if config.model_type in DUAL_ENCODERS:
        return "dual encoder"
    if config.model_type in VISION_LANGUAGE and hasattr(config, "vision_config"):
        # Some, like Gemma 3, also make a standard classifier, which is the better one for text.
        only_way = config.model_type not in CLASSIFIERS
        if only_way or for_images or head_file(checkpoint):
            return "vision-language"
    return "classifier"


def load_reward_model(
    name: str,
    *,
    for_images: bool = False,
    dtype: torch.dtype = torch.float32,
    attention: str | None = None,
    dropout: float | None = None,
    image_splitting: bool | None = None,
    trust_remote_code: bool = False,
    revision: str | None = None,
) -> RewardModel:
    """Loads any backbone on the CPU. Whether a new head is acceptable is the caller's to say."""
    checkpoint = Checkpoint(name, revision, trust_remote_code)
    config = load_config(checkpoint)
    kind = kind_of(checkpoint, config, for_images)
    if kind == "vision-language":
        return load_vision_language(checkpoint, config, dtype, attention, dropout, image_splitting)
    if image_splitting is not None:
        raise InputError(f"image_splitting is for vision-language models, not {name}. Unset it.")
    if kind == "dual encoder":
        return load_dual_encoder(checkpoint, config, attention, dropout)
    return load_classifier(checkpoint, config, dtype, attention, dropout)
