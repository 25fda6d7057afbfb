"""CLIP and its kin as reward models: the learned scale times the cosine of text and image.

That is PickScore's design (Kirstain et al., 2023), which adds no head.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import AutoModel, AutoProcessor

from autoeval.data.images import load_image
from autoeval.judges.neural.classifier import require_vocabulary
from autoeval.judges.neural.image_encoding import PairEncoder
from autoeval.judges.neural.reward_model import Backbone, RewardModel, require_whole
from autoeval.models.encoding import Inputs
from autoeval.models.loading import loading

DUAL_ENCODERS = ("clip", "siglip", "siglip2")

_HEAD = (
    "logit_",
    "text_projection.",
    "visual_projection.",
    "text_model.head.",
    "vision_model.head.",
)


@dataclass(frozen=True)
class DualEncoder(RewardModel):
    """Its weights are always float32: a scale near 100 would magnify their rounding."""

    sees_images = True
    float32_weights = True
    centred = False

    def rewards(self, batch: Sequence[Inputs], on: torch.device) -> Tensor:
        """`logits_per_image`; with several images, their mean."""
        model: Any = self.model
        # Both sides of a vision battle show the same image, which is read once.
        parts = list(dict.fromkeys(part for one in batch for part in one.images))
        pixels = self.processor(images=list(map(load_image, parts)), return_tensors="pt")
        image_id = normalize(model.get_image_features(**pixels.to(on)).pooler_output.float())
        image_nd = torch.stack(
            [image_id[list(map(parts.index, one.images))].mean(dim=0) for one in batch]
        )
        # SigLIP reads its very last position, and learnt with every text padded to there.
        length = None if model.config.model_type == "clip" else self._positions()
        texts: Any = self.tokenizer.pad(
            {"input_ids": [one.ids for one in batch]},
            padding="max_length" if length else "longest",
            max_length=length,
            return_tensors="pt",
            verbose=False,
        )
        text_nd = normalize(model.get_text_features(**texts.to(on)).pooler_output.float())
        reward_n: Tensor = model.logit_scale.exp() * (text_nd.to(on) * image_nd.to(on)).sum(dim=1)
        return reward_n + getattr(model, "logit_bias", 0.0)

    def head(self) -> list[nn.Parameter]:
        return [weight for name, weight in self.model.named_parameters() if name.startswith(_HEAD)]

    def backbones(self) -> list[nn.Module]:
        return [self.model.get_submodule(f"{kind}_model.encoder") for kind in ("text", "vision")]

    def _encoder(self, max_length: int) -> PairEncoder:
        vision = self.model.config.vision_config
        patches = getattr(vision, "num_patches", 0) or (vision.image_size // vision.patch_size) ** 2
        return PairEncoder(self.processor, max_length, patches)


def load_dual_encoder(backbone: Backbone) -> DualEncoder:
    name, backbone = backbone.name, replace(backbone, dtype=torch.float32)
    with loading(name, "a CLIP-like model with its processor"):
        processor = backbone.load(AutoProcessor)
        model, missing, misshapen = backbone.network(AutoModel, backbone.config.vision_config)
    require_whole(name, missing | misshapen)
    require_vocabulary(name, processor.tokenizer, offsets=False)
    processor.tokenizer.padding_side = processor.tokenizer.truncation_side = "right"
    return DualEncoder(model, processor.tokenizer, frozenset(), processor)
