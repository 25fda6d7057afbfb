"""Real architectures at toy size, and votes that follow a planted rule."""

import random
from pathlib import Path

import polars as pl
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors

from autoeval.data.conversations import chat_messages, exchange, text_columns
from autoeval.runtime.hashing import as_numbers, digest
from data_schemas.tables import OUTCOME
from rm_training.dataset import TrainingSet

FILLER = [f"w{number}" for number in range(20)]
WORDS = ["good", "bad", "user", "assistant", "system", ":", "\n", *FILLER]
SPECIAL = ["<unk>", "<pad>", "<s>", "</s>"]
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message.role }} {{ message.content }}{{ eos_token }}{% endfor %}"
)

_SIZE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
}
_LAYERS = _SIZE | {"intermediate_size": 64}
_DECODER = _LAYERS | {"num_key_value_heads": 1, "head_dim": 16}
_ENCODER_TOKENS = {"cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>"}
_DECODER_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
_CHAT = _DECODER_TOKENS | {"chat_template": TEMPLATE}

# The config and the tokenizer of each. Between them: no template, no pad, pad = EOS, left padding.
ARCHITECTURES = {
    "bert": (_LAYERS | {"pad_token_id": 1}, _ENCODER_TOKENS),
    "xlm-roberta": (_LAYERS | {"pad_token_id": 1}, _ENCODER_TOKENS),
    "modernbert": (
        _LAYERS
        | {"pad_token_id": 1, "cls_token_id": 2, "sep_token_id": 3, "classifier_pooling": "mean"},
        _ENCODER_TOKENS,
    ),
    "gpt2": (_SIZE | {"pad_token_id": None}, _DECODER_TOKENS | {"padding_side": "left"}),
    "llama": (_DECODER | {"pad_token_id": 3}, _CHAT | {"pad_token": "</s>"}),
    "qwen3": (_DECODER | {"pad_token_id": None}, _CHAT | {"padding_side": "left"}),
    "gemma2": (_DECODER | {"pad_token_id": 1}, _CHAT | {"pad_token": "<pad>"}),
}


def tiny_tokenizer(architecture):
    """One token a word. Like most real ones, it adds a BOS of its own unless told not to."""
    vocabulary = {word: at for at, word in enumerate(SPECIAL + WORDS)}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(" ", "removed"), pre_tokenizers.Split(Regex("[:\n]"), "isolated")]
    )
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 2)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", **ARCHITECTURES[architecture][1]
    )


def save_tiny_model(folder, architecture, labels=None, **changes):
    """A bare backbone, or with `labels` a classifier. Returns its path as text."""
    fields = {"vocab_size": len(SPECIAL + WORDS), "bos_token_id": 2, "eos_token_id": 3}
    fields |= ARCHITECTURES[architecture][0] | changes
    config = transformers.AutoConfig.for_model(architecture, **fields)
    torch.manual_seed(0)
    if labels:
        config.num_labels = labels
    kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
    kind.from_config(config).save_pretrained(folder)
    tiny_tokenizer(architecture).save_pretrained(folder)
    return str(folder)


def plain_rewards(folder, conversations):
    """Rewards by transformers alone, as docs/training.md shows."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    chats = [chat_messages(conversation) for conversation in conversations]
    with torch.no_grad():
        return [
            model(**tokenizer.apply_chat_template(chat, return_tensors="pt")).logits.item()
            for chat in chats
        ]


def planted_pairs(count, seed=0):
    """Pairs of conversations. The first says "good" somewhere, the second "bad"."""
    chance = random.Random(seed)

    def text(*planted):
        words = [*chance.choices(FILLER, k=chance.randint(1, 8)), *planted]
        return " ".join(chance.sample(words, len(words)))

    prompts = [text() for _ in range(count)]
    return [(exchange(prompt, text("good")), exchange(prompt, text("bad"))) for prompt in prompts]


def planted_battles(count, seed=0):
    """The good side wins, from either seat. Every fifth battle is for validation."""
    pairs = planted_pairs(count, seed)
    seated = [pair[::-1] if at % 2 else pair for at, pair in enumerate(pairs)]
    outcomes = ["b" if at % 2 else "a" for at in range(count)]
    splits = ["train" if at % 5 else "validation" for at in range(count)]
    return battle_table(seated, outcomes, splits)


def battle_table(pairs, outcomes, splits):
    """The index's columns beside the text."""
    text = text_columns(*zip(*pairs, strict=True))
    keys = [digest(sorted(keys)) for keys in text.select("key_a", "key_b").rows()]
    return text.with_columns(
        battle=as_numbers(pl.Series(keys)),
        outcome=pl.Series(outcomes, dtype=OUTCOME),
        p_a=pl.Series([{"a": 1.0, "b": 0.0}.get(outcome, 0.5) for outcome in outcomes]),
        offers_tie="tie" in outcomes,
        offers_both_bad="both_bad" in outcomes,
        weight=1.0,
        split=pl.Series(splits, dtype=pl.String),
    )


def training_set(battles):
    index = battles.select(
        "battle", "outcome", "p_a", "offers_tie", "offers_both_bad", "weight", "split"
    )
    return TrainingSet(index, lambda: battles.iter_slices(50))


def rewrite_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def weight_gap(folder, other):
    """The largest difference between the weights of two saved models."""
    ours, theirs = (load_file(Path(at) / "model.safetensors") for at in (folder, other))
    return max((ours[name] - theirs[name]).abs().max().item() for name in ours)
