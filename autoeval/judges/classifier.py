"""A transformers sequence classifier as a reward model: loading it, and running it on token ids."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import logging

from autoeval.conversations import exchange
from autoeval.errors import InputError
from autoeval.judges.encoding import Encoder, reward_template
from data_schemas.finetune import Precision


@dataclass(frozen=True)
class Classifier:
    """A model with one output and a float32 head, and a tokenizer with a template and a pad."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    new_weights: frozenset[str]  # not in the checkpoint, so drawn at random
    saved_labels: int | None  # outputs of the checkpoint's head; None if it had no head
    had_template: bool

    def encoder(self, max_length: int | None, default_cap: int | None = None) -> Encoder:
        """Without `max_length`, reads as much as the checkpoint says it can, up to the cap."""
        positions = _positions(self.model)
        if max_length is None:
            limits = (positions, self.tokenizer.model_max_length, default_cap)
            max_length = min(limit for limit in limits if limit)
        elif positions and max_length > positions:
            raise InputError(
                f"max_length is {max_length}, and {self.model.name_or_path} has positions for "
                f"{positions} tokens. Lower it, or leave it unset."
            )
        return Encoder(self.tokenizer, max_length)


def load_classifier(
    name: str,
    *,
    dtype: torch.dtype = torch.float32,
    attention: str | None = None,
    dropout: float | None = None,
    trust_remote_code: bool = False,
    revision: str | None = None,
) -> Classifier:
    """Loads any backbone on the CPU. Whether a new head is acceptable is the caller's to say."""
    config = load_config(name, trust_remote_code, revision)
    labels, config.num_labels = config.num_labels, 1
    text_config = config.get_text_config()
    if attention is None and getattr(text_config, "attn_logit_softcapping", None):
        attention = "eager"  # SDPA leaves the soft cap out
    if dropout is not None:
        for key, value in text_config.to_dict().items():
            if ("dropout" in key or key.endswith("pdrop")) and type(value) in (int, float):
                setattr(text_config, key, dropout)
    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=trust_remote_code
        )
        had_template = bool(tokenizer.chat_template)
        tokenizer.chat_template = reward_template(tokenizer)
        model, report = AutoModelForSequenceClassification.from_pretrained(
            name,
            revision=revision,
            config=config,
            dtype=dtype,
            attn_implementation=attention,
            trust_remote_code=trust_remote_code,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    if not tokenizer.is_fast or len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise InputError(f"{name} has no usable tokenizer. Save a tokenizer.json beside the model.")
    missing = set(report["missing_keys"])
    new_weights = frozenset(missing | {key for key, *_ in report["mismatched_keys"]})
    in_backbone = {key for key in new_weights if key.startswith(f"{model.base_model_prefix}.")}
    # A masked language model is saved without the pooler, which only a classifier uses.
    if lost := sorted(key for key in in_backbone if ".pooler." not in key):
        raise InputError(
            f"{name} lacks {len(lost)} weights that its config.json calls for, such as {lost[0]}. "
            "Download or save it again."
        )
    _settle_padding(model, tokenizer, new_head=bool(new_weights))
    for module in head_modules(model):
        module.float().register_forward_pre_hook(_in_float32)
    model.config.get_text_config().use_cache = False
    saved_labels = None if missing else labels if new_weights else 1
    return Classifier(model, tokenizer, new_weights, saved_labels, had_template)


def load_config(
    name: str, trust_remote_code: bool, revision: str | None = None
) -> PreTrainedConfig:
    with loading(name):
        config = AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=trust_remote_code
        )
    if config.is_encoder_decoder:
        raise InputError(
            f"{name} is an encoder-decoder ({config.model_type}). Use an encoder or a decoder."
        )
    return cast(PreTrainedConfig, config)


def head_modules(model: PreTrainedModel) -> list[nn.Module]:
    return [module for module in model.children() if module is not model.base_model]


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    if precision == "auto" and device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if precision == "bf16" else torch.float32


def rewards_of(model: PreTrainedModel, sequences: Sequence[list[int]], on: torch.device) -> Tensor:
    """One reward a sequence. Padding goes on the right, where it moves no token's position."""
    pad = model.config.get_text_config().pad_token_id
    width = max(map(len, sequences))
    ids_nt = torch.tensor([ids + [pad] * (width - len(ids)) for ids in sequences], device=on)
    length_n = torch.tensor([len(ids) for ids in sequences], device=on)
    mask_nt = torch.arange(width, device=on) < length_n[:, None]
    return cast(Tensor, model(input_ids=ids_nt, attention_mask=mask_nt.long()).logits[:, 0])


def batches_by_length(lengths: Sequence[int], token_budget: int) -> list[list[int]]:
    """Groups positions, longest first, so that a padded group fits the budget or is one item."""
    batches: list[list[int]] = []
    for at in sorted(range(len(lengths)), key=lambda at: -lengths[at]):
        if batches and (len(batches[-1]) + 1) * lengths[batches[-1][0]] <= token_budget:
            batches[-1].append(at)
        else:
            batches.append([at])
    return batches


@contextmanager
def quietly() -> Iterator[None]:
    """Hides the bars and load reports of transformers. What they would say is checked here."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def loading(name: str, kind: str = "a sequence classifier") -> Iterator[None]:
    try:
        with quietly():
            yield
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{name} cannot be loaded as {kind}: {reason}. Give the folder or hub "
            "name of a transformers model. One that brings its own code needs trust_remote_code."
        ) from error


def _settle_padding(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, new_head: bool
) -> None:
    """A decoder's head reads the last token that is not the config's pad.

    A trained head keeps its pad, and so the place that it learnt to read. Otherwise the pad is a
    special token other than the template's closing one, so that the head reads the very end.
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
        closing = Encoder(tokenizer, 1 << 20).encode(exchange("Hello", "Hello")).ids[-1]
        pads.sort(key=lambda pad: pad == closing)
    config.pad_token_id = pads[0]
    if pads[0] in special:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(pads[0])
    tokenizer.padding_side = "right"


def _positions(model: PreTrainedModel) -> int | None:
    for name, module in model.named_modules():
        if name.endswith("position_embeddings") and isinstance(module, nn.Embedding):
            # RoBERTa and its kin count positions from just after the pad id.
            skipped = 0 if module.padding_idx is None else module.padding_idx + 1
            return module.num_embeddings - skipped
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def _in_float32(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(tensor.float() if tensor.is_floating_point() else tensor for tensor in inputs)
