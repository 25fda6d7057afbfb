"""Real chat models, tiny and randomly initialised, with a byte-level tokenizer."""

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from autoeval.data.conversations import conversation_key, message
from autoeval.models.collect import collect_responses
from autoeval.runtime.store import Store
from autoeval.targets.opening import open_target
from data_schemas.targets import TargetSettings

CONTEXT_LENGTH = 96
TEMPLATE = (
    "<s>{% for turn in messages %}{{ turn.role[0] }}:{{ turn.content }}</s>{% endfor %}"
    "a:{% if thinking %}<think>\n{% endif %}"
)
_SPECIAL = ["<s>", "</s>", "<think>", "</think>"]
_LAYERS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
_ROTARY = {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 32}


def save_chat_model(folder, architecture="llama", seed=0, template=TEMPLATE):
    """Like many real ones, its tokenizer adds a start token and has no padding token."""
    tokens = _SPECIAL + sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    core.add_special_tokens(_SPECIAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(tokens),
        max_position_embeddings=CONTEXT_LENGTH,
        bos_token_id=0,
        eos_token_id=1,
        initializer_range=0.3,  # large, so that the answer depends on the prompt
        **_LAYERS | ({} if architecture == "gpt2" else _ROTARY),
    )
    torch.manual_seed(seed)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def save_adapter(base, folder, seed=0):
    torch.manual_seed(seed)
    config = LoraConfig(
        r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False, task_type="CAUSAL_LM"
    )
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(folder)
    return folder


def contexts_of(prompts):
    contexts = [(message("user", prompt),) for prompt in prompts]
    return {conversation_key(context): context for context in contexts}


def ask(model, prompts, store=None, **settings):
    """The responses of a target to the prompts, in their order."""
    target = open_target(TargetSettings(model=model, **settings))
    return list(collect_responses(target, contexts_of(prompts), store or Store()).values())


def answers_to(contexts, **settings):
    keyed = {conversation_key(context): context for context in contexts}
    responses = collect_responses(open_target(TargetSettings(**settings)), keyed, Store())
    return [response.text or response.status for response in responses.values()]
