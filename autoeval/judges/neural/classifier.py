"""A transformers sequence classifier as a reward model: loading it, and running it on token ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from autoeval.data.conversations import exchange
from autoeval.errors import InputError
from autoeval.judges.neural.reward_model import Backbone, RewardModel, require_whole
from autoeval.models.encoding import Encoder, Inputs, reward_template
from autoeval.models.loading import loading
from autoeval.models.packing import (
    enable_packing,
    is_packing,
    packed_batches,
    packed_rewards,
)
from autoeval.models.token_ids import before_padding


@dataclass(frozen=True)
class Classifier(RewardModel):
    """A model with one output and a float32 head, and a tokenizer with a template and a pad."""

    def rewards(self, batch: Sequence[Inputs], on: torch.device) -> Tensor:
        pad = self.model.config.get_text_config().pad_token_id
        if is_packing(self.model):
            return packed_rewards(self.model, [before_padding(one.ids, pad) for one in batch], on)
        # Padding goes on the right, where it moves no token's position.
        ids_nt = pad_sequence([torch.tensor(one.ids) for one in batch], True, -1).to(on)
        ids_nt, mask_nt = ids_nt.masked_fill(ids_nt < 0, pad), ids_nt >= 0
        logits: Tensor = self.model(input_ids=ids_nt, attention_mask=mask_nt.long()).logits
        return logits.reshape(len(batch), -1)[:, 0]  # a model's own code may give one dimension

    def batches(
        self, items: Sequence[Sequence[Inputs]], token_budget: int, most: int
    ) -> list[list[int]]:
        if is_packing(self.model):
            return packed_batches([[one.ids for one in item] for item in items], token_budget, most)
        return super().batches(items, token_budget, most)

    def head(self) -> list[nn.Parameter]:
        return [weight for module in head_modules(self.model) for weight in module.parameters()]

    def _encoder(self, max_length: int) -> Encoder:
        return Encoder(self.tokenizer, max_length)

    def _positions(self) -> int | None:
        for name, module in self.model.named_modules():
            if name.endswith("position_embeddings") and isinstance(module, nn.Embedding):
                # RoBERTa and its kin count positions from just after the pad id.
                skipped = 0 if module.padding_idx is None else module.padding_idx + 1
                return module.num_embeddings - skipped
        return super()._positions()


def load_classifier(backbone: Backbone) -> Classifier:
    name, config = backbone.name, backbone.config
    labels, config.num_labels = config.num_labels, 1
    with loading(name):
        tokenizer = backbone.load(AutoTokenizer)
        had_template = bool(tokenizer.chat_template)
        tokenizer.chat_template = reward_template(tokenizer)
        model, missing, misshapen = backbone.network(AutoModelForSequenceClassification)
    require_vocabulary(name, tokenizer)
    new_weights = frozenset(missing | misshapen)
    in_backbone = {key for key in new_weights if key.startswith(f"{model.base_model_prefix}.")}
    # A masked language model is saved without the pooler, which only a classifier uses.
    require_whole(name, [key for key in in_backbone if ".pooler." not in key])
    _settle_padding(model, tokenizer, new_head=bool(new_weights))
    for module in head_modules(model):
        module.float().register_forward_pre_hook(_in_float32)
    for weight in model.parameters(recurse=False):  # of the head too, though in no module
        weight.data = weight.data.float()
    model.config.get_text_config().use_cache = False
    if backbone.attention is None:
        enable_packing(model)
    saved_labels = None if missing else labels if new_weights else 1
    return Classifier(
        model, tokenizer, new_weights, saved_labels=saved_labels, had_template=had_template
    )


def require_vocabulary(name: str, tokenizer: PreTrainedTokenizerBase, offsets: bool = True) -> None:
    """Without its files a tokenizer still loads, empty. Only a fast one gives offsets to cut at."""
    if (offsets and not tokenizer.is_fast) or len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise InputError(f"{name} has no usable tokenizer. Save a tokenizer.json beside the model.")


def head_modules(model: PreTrainedModel) -> list[nn.Module]:
    return [module for module in model.children() if module is not model.base_model]


def _settle_padding(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, new_head: bool
) -> None:
    """A decoder's head reads the last token that is not the config's pad.

    A trained head keeps its pad, and so the place that it learnt to read. Otherwise the pad is a
    special token other than the template's closing one, so that the head reads the very end; if
    possible, one that the template never writes, as older code reads up to the first pad.
    """
    config = model.config.get_text_config()
    saved = getattr(config, "pad_token_id", None)
    size = cast(nn.Embedding, model.get_input_embeddings()).num_embeddings
    special = [at for at, token in tokenizer.added_tokens_decoder.items() if token.special]
    pads = [at for at in (saved, tokenizer.pad_token_id, *special) if at in range(size)]
    if not pads:
        raise InputError(
            f"{model.name_or_path} has no special token to pad with. Set pad_token_id in its "
            "config.json."
        )
    if new_head or saved != pads[0]:
        written = Encoder(tokenizer, 1 << 20).encode(exchange("Hello", "Hello")).ids
        pads.sort(key=lambda pad: (pad == written[-1], pad in written))
    config.pad_token_id = pads[0]
    if pads[0] in special:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(pads[0])
    tokenizer.padding_side = "right"


def _in_float32(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(tensor.float() if tensor.is_floating_point() else tensor for tensor in inputs)
