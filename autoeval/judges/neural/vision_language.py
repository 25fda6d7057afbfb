"""A vision-language model as a reward model: a float32 head on its last token."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText, AutoProcessor

from autoeval.data.conversations import exchange
from autoeval.data.images import load_image
from autoeval.errors import InputError
from autoeval.judges.neural.classifier import require_vocabulary
from autoeval.judges.neural.image_encoding import VisionEncoder, processed
from autoeval.judges.neural.reward_model import Backbone, RewardModel, require_whole
from autoeval.models.encoding import Inputs, reward_template
from autoeval.models.loading import Checkpoint, loading

HEAD_FILE = "reward_head.safetensors"

_HEAD = "reward_head"


@dataclass(frozen=True)
class VisionLanguageModel(RewardModel):
    """The language head is never run. It is kept so that the checkpoint stays a standard one."""

    sees_images = True

    def rewards(self, batch: Sequence[Inputs], on: torch.device) -> Tensor:
        reward_n = torch.zeros(len(batch), device=on)
        # Not every processor takes conversations with and without images at once.
        for pictured in (True, False):
            if group := [at for at, one in enumerate(batch) if bool(one.images) == pictured]:
                last_nd = self._last_states([batch[at] for at in group], on)
                reward_n[group] = self.model.get_submodule(_HEAD)(last_nd.float())[:, 0]
        return reward_n

    def head(self) -> list[nn.Parameter]:
        return list(self.model.get_submodule(_HEAD).parameters())

    def save(self, folder: Path) -> None:
        weights = self.model.state_dict()
        save_file({"weight": weights.pop(f"{_HEAD}.weight")}, folder / HEAD_FILE)
        self.model.save_pretrained(folder, state_dict=weights)
        self.processor.save_pretrained(folder)

    def _encoder(self, max_length: int) -> VisionEncoder:
        return VisionEncoder(self.processor, max_length)

    def _last_states(self, batch: Sequence[Inputs], on: torch.device) -> Tensor:
        images = [list(map(load_image, one.images)) for one in batch]
        tensors = processed(self.processor, [one.text for one in batch], images).to(on)
        state_ntd: Tensor = self.model.base_model(**tensors, use_cache=False).last_hidden_state
        # By the mask and not by a token's id, since the pad may also close a turn.
        last_n = tensors["attention_mask"].sum(dim=1).to(state_ntd.device) - 1
        return state_ntd[range(len(batch)), last_n]


def head_file(checkpoint: Checkpoint) -> str | None:
    with loading(checkpoint.name, "a vision-language model"):
        return checkpoint.file(HEAD_FILE)


def load_vision_language(backbone: Backbone) -> VisionLanguageModel:
    name, config, kind = backbone.name, backbone.config, AutoModelForImageTextToText
    with loading(name, "a vision-language model with its processor"):
        processor = backbone.load(AutoProcessor)
        _settle_text(name, processor)
        model, missing, misshapen = backbone.network(kind, config.vision_config)
    require_whole(name, missing | misshapen)
    body = model.base_model
    if body is model or "pixel_values" not in inspect.signature(body.forward).parameters:
        raise InputError(
            f"{name} ({config.model_type}) cannot read images without its language head, so it "
            "takes no reward head. Use another architecture, such as LLaVA or SmolVLM."
        )
    head = nn.Linear(config.get_text_config().hidden_size, 1, bias=False)
    if saved := head_file(backbone):
        _restore(head, saved)
    else:
        # Small, as some backbones' last states are large, and rewards should start near zero.
        nn.init.normal_(head.weight, std=0.1 / head.in_features**0.5)
    model.add_module(_HEAD, head)
    _settle_splitting(name, processor, backbone.image_splitting, new_head=not saved)
    new_weights = frozenset(() if saved else [f"{_HEAD}.weight"])
    return VisionLanguageModel(model, processor.tokenizer, new_weights, processor)


def _restore(head: nn.Linear, path: str) -> None:
    try:
        head.load_state_dict(load_file(path))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"The reward head {path} is damaged, or belongs to another model. Copy it again."
        ) from error


def _settle_text(name: str, processor: Any) -> None:
    """Gives the tokenizer the processor's template, made to write the BOS itself, and a pad."""
    template = getattr(processor, "chat_template", None)
    if not (template and hasattr(processor, "tokenizer")):
        raise InputError(
            f"{name} has no processor with a chat template, which says where an image goes. Use an "
            "instruction-tuned model, or save a chat_template.jinja beside its processor."
        )
    tokenizer = processor.tokenizer
    require_vocabulary(name, tokenizer)
    tokenizer.chat_template = template
    tokenizer.chat_template = reward_template(tokenizer)
    first = VisionEncoder(processor, 1 << 20).encode(exchange("Hello", "Hello")).ids[0]
    if first != tokenizer.bos_token_id == tokenizer("Hello")["input_ids"][0]:
        tokenizer.chat_template = "{{ bos_token }}" + tokenizer.chat_template
    processor.chat_template = tokenizer.chat_template
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.padding_side = "right"


def _settle_splitting(name: str, processor: Any, splitting: bool | None, new_head: bool) -> None:
    """Tiles cost up to 17 times the tokens. A trained head keeps what it learnt with."""
    if hasattr(processor.image_processor, "do_image_splitting"):
        if splitting is not None or new_head:
            processor.image_processor.do_image_splitting = bool(splitting)
    elif splitting is not None:
        raise InputError(f"The processor of {name} has no image_splitting. Leave it unset.")
