"""Real architectures that see images, at toy size. They know the words of `tiny_reward_models`."""

import torch
import transformers
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors

from tests.support.tiny_reward_models import SPECIAL, WORDS

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
SIDE = 16  # of an image as the models see it, in four patches
CLIP_POSITIONS = 16

_IMAGE_TOKENS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
_VOCABULARY = {word: at for at, word in enumerate([*SPECIAL, *WORDS, *COLOURS, *_IMAGE_TOKENS])}
_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
_VISION = _LAYERS | {"image_size": SIDE, "patch_size": SIDE // 2}
_TOKEN_IDS = {"pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 3}
_TEXT = _LAYERS | _TOKEN_IDS | {"vocab_size": len(_VOCABULARY)}
_SQUARE = {"height": SIDE, "width": SIDE}

_PART = "{% if part.type == 'image' %}<image>{% else %}{{ part.text }}{% endif %} "
_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }} {% if message.content is "
    "string %}{{ message.content }}{% else %}PARTS{% endif %}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)
_PARTS = {
    # As in LLaVA 1.5's own template, a message's images come before its text.
    "llava": "{% for part in message.content | sort(attribute='type') %}" + _PART + "{% endfor %}",
    "idefics3": "{% for part in message.content %}" + _PART + "{% endfor %}",
}


def save_tiny_clip(folder, kind="clip"):
    """A `CLIPModel`, or with "siglip" a `SiglipModel`. Returns its path as text."""
    towers = {"text_config": _TEXT | {"max_position_embeddings": CLIP_POSITIONS}}
    towers["vision_config"] = _VISION
    if kind == "clip":
        config = transformers.CLIPConfig(**towers, projection_dim=16)
        tokenizer = _tokenizer("<s> $A </s>", model_max_length=CLIP_POSITIONS)
        processor = transformers.CLIPProcessor(_cropping(), tokenizer)
    else:
        config = transformers.SiglipConfig(**towers)
        tokenizer = _tokenizer(
            "$A </s>", model_max_length=CLIP_POSITIONS, model_input_names=["input_ids"]
        )
        resizing = transformers.SiglipImageProcessorPil(size=_SQUARE)
        processor = transformers.SiglipProcessor(resizing, tokenizer)
    return _saved(folder, transformers.AutoModel, config, processor)


def save_tiny_vlm(folder, kind="llava"):
    """A model that generates: "llava", or "idefics3" (SmolVLM's). Returns its path as text."""
    text = transformers.LlamaConfig(**_TEXT, num_key_value_heads=1, max_position_embeddings=256)
    shared = {"text_config": text, "image_token_id": _VOCABULARY["<image>"], "pad_token_id": 1}
    tokenizer = _tokenizer("<s> $A")
    template = _TEMPLATE.replace("PARTS", _PARTS[kind])
    if kind == "llava":
        vision = transformers.CLIPVisionConfig(**_VISION)
        config = transformers.LlavaConfig(**shared, vision_config=vision, image_seq_length=4)
        processor = transformers.LlavaProcessor(
            _cropping(),
            tokenizer,
            patch_size=SIDE // 2,
            vision_feature_select_strategy="default",
            num_additional_image_tokens=1,
            chat_template=template,
        )
    else:
        config = transformers.Idefics3Config(**shared, vision_config=_VISION, scale_factor=1)
        # Like the real one, it splits an image into tiles unless it is told not to.
        splitting = transformers.Idefics3ImageProcessorPil(
            size={"longest_edge": 2 * SIDE}, max_image_size={"longest_edge": SIDE}
        )
        processor = transformers.Idefics3Processor(
            splitting, tokenizer, image_seq_len=4, chat_template=template
        )
    return _saved(folder, transformers.AutoModelForImageTextToText, config, processor)


def _cropping():
    return transformers.CLIPImageProcessorPil(size={"shortest_edge": SIDE}, crop_size=_SQUARE)


def _tokenizer(layout, **options):
    backend = Tokenizer(models.WordLevel(_VOCABULARY, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(" ", "removed"), pre_tokenizers.Split(Regex("[:\n]"), "isolated")]
    )
    backend.post_processor = processors.TemplateProcessing(
        layout, special_tokens=[("<s>", 2), ("</s>", 3)]
    )
    backend.add_special_tokens(_IMAGE_TOKENS)
    named = dict(zip(("unk_token", "pad_token", "bos_token", "eos_token"), SPECIAL, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **named, **options)


def _saved(folder, kind, config, processor):
    torch.manual_seed(0)
    kind.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
