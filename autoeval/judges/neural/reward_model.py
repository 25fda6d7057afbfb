"""What the trainer and the scorer need of a reward model, whatever its architecture."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from autoeval.errors import InputError
from autoeval.models.encoding import InputEncoder, Inputs, check_max_length
from autoeval.models.loading import Checkpoint, loading


@dataclass(frozen=True)
class RewardModel(ABC):
    """`model` holds every weight. Its head, and so its rewards, are float32."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    new_weights: frozenset[str]  # not in the checkpoint, so drawn at random
    processor: Any = None  # of a model that sees images
    _: KW_ONLY
    saved_labels: int | None = None  # outputs of the checkpoint's classifier head, if it had one
    had_template: bool = True

    sees_images: ClassVar[bool] = False
    float32_weights: ClassVar[bool] = False  # whichever dtype it was asked to load in
    centred: ClassVar[bool] = True  # training may pull its rewards toward zero

    def encoder(self, max_length: int | None, default_cap: int | None = None) -> InputEncoder:
        """Without `max_length`, reads as much as the checkpoint says it can, up to the cap."""
        positions = self._positions()
        if max_length is None:
            limits = (positions, self.tokenizer.model_max_length, default_cap)
            max_length = min(limit for limit in limits if limit)
        check_max_length(self.model.name_or_path, max_length, positions)
        return self._encoder(max_length)

    @abstractmethod
    def rewards(self, batch: Sequence[Inputs], on: torch.device) -> Tensor:
        """One for each, whatever else is in the batch."""

    @abstractmethod
    def head(self) -> list[nn.Parameter]:
        """The weights that every kind of tuning trains."""

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        (self.processor or self.tokenizer).save_pretrained(folder)

    def batches(
        self, items: Sequence[Sequence[Inputs]], token_budget: int, most: int
    ) -> list[list[int]]:
        """Groups the items' positions for `rewards`: `most` at once, within the budget or alone."""
        widths = [len(item) * max(one.length for one in item) for item in items]
        batches: list[list[int]] = []
        for at in sorted(range(len(items)), key=lambda at: -widths[at]):
            if batches and len(batches[-1]) < min(most, token_budget // widths[batches[-1][0]]):
                batches[-1].append(at)
            else:
                batches.append([at])
        return batches

    def backbones(self) -> list[nn.Module]:
        """The modules that LoRA adapts and that may compute in bf16."""
        return [self.model.base_model]

    def compute_in_bf16(self, device: torch.device) -> None:
        """Only the backbone: between 16 and 32, bf16 rewards would come in steps of 0.125."""
        for backbone in self.backbones():
            autocast = torch.autocast(device.type, torch.bfloat16)
            backbone.forward = autocast(backbone.forward)

    def _positions(self) -> int | None:
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None)

    @abstractmethod
    def _encoder(self, max_length: int) -> InputEncoder: ...


@dataclass(frozen=True, kw_only=True)
class Backbone(Checkpoint):
    """A checkpoint that a reward model is made of, and how to load it."""

    for_images: bool = False
    dtype: torch.dtype = torch.float32
    attention: str | None = None
    dropout: float | None = None
    image_splitting: bool | None = None

    @cached_property
    def config(self) -> PreTrainedConfig:
        with loading(self.name):
            config: PreTrainedConfig = self.load(AutoConfig)
        if config.is_encoder_decoder:
            raise InputError(
                f"{self.name} is an encoder-decoder ({config.model_type}). Use an encoder or a "
                "decoder."
            )
        return config

    def network(self, kind: type, *towers: PreTrainedConfig) -> tuple[Any, set[str], set[str]]:
        """The model, the weights that the checkpoint lacks, and those that it has in another shape.

        `dropout` is set in the text's config, and in those of any other `towers`.
        """
        text = self.config.get_text_config()
        for config in (text, *towers) if self.dropout is not None else ():
            for key, value in config.to_dict().items():
                if ("dropout" in key or key.endswith("pdrop")) and type(value) in (int, float):
                    setattr(config, key, self.dropout)
        capped = getattr(text, "attn_logit_softcapping", None)  # SDPA has no soft cap
        model, report = self.load(
            kind,
            config=self.config,
            dtype=self.dtype,
            attn_implementation=self.attention or ("eager" if capped else None),
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        return model, set(report["missing_keys"]), {key for key, *_ in report["mismatched_keys"]}


def require_whole(name: str, lost: Collection[str]) -> None:
    if lost:
        raise InputError(
            f"{name} lacks {len(lost)} weights that its config.json calls for, such as "
            f"{min(lost)}. Download or save it again."
        )
