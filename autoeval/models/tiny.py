"""A real language model at toy size, with random weights, for trying instruments on."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

_SPECIAL = ["<s>", "</s>"]
_TEMPLATE = (
    "<s>{% for turn in messages %}{{ turn.role }}\n{{ turn.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)


def tiny_causal_lm(seed: int) -> tuple[LlamaForCausalLM, PreTrainedTokenizerFast]:
    """One token a byte, and one each for Yes and No."""
    merges = [("Y", "e"), ("Ye", "s"), ("N", "o")]
    tokens = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = _TEMPLATE
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return LlamaForCausalLM(tiny_config(len(tokens), initializer_range=0.1)).eval(), tokenizer


def tiny_config(vocabulary: int, **changes: object) -> LlamaConfig:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3}
    fields = {"num_attention_heads": 2, "max_position_embeddings": 2048, "vocab_size": vocabulary}
    return LlamaConfig.from_dict(sizes | fields | {"bos_token_id": 0, "eos_token_id": 1} | changes)
