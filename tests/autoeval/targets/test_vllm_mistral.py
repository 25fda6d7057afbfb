"""vLLM brings mistral_common, which changes the tokenizer that transformers picks."""

import json
import os
import shutil
from importlib.resources import files

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoProcessor, AutoTokenizer

from autoeval.data.conversations import exchange
from autoeval.judges.opening import open_judge
from autoeval.models.loading import Checkpoint
from benchmarks.speed.generation import ENGINE, LOCAL_ONLY
from data_schemas.judges import JudgeSettings
from tests.support.tiny_chat_model import ask

pytestmark = pytest.mark.vllm

TEMPLATE = (
    "<s>{% for turn in messages %}{% if turn.role == 'user' %}[INST]{{ turn.content }}[/INST]"
    "{% else %}{{ turn.content }}</s>{% endif %}{% endfor %}"
)
TEXT = "He said 'The iPhone' isn't 12345 a/b\n\nÉté"
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 32}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 131_072}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """As Mistral publishes: tekken.json, and a tokenizer.json that splits words otherwise."""
    folder = tmp_path_factory.mktemp("mistral")
    AutoConfig.for_model("mistral", **SIZES).save_pretrained(folder)
    shutil.copy(files("mistral_common") / "data/tekken_240911.json", folder / "tekken.json")
    tokenizer = AutoTokenizer.from_pretrained(folder, mistral_format=False)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    saved = json.loads((folder / "tokenizer.json").read_bytes())
    saved["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": r"(?i:'t)| ?\p{L}+|\S|\s+"}
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    return folder


def with_model(folder, kind, **changes):
    torch.manual_seed(0)
    kind.from_config(AutoConfig.for_model("mistral", **SIZES, **changes)).save_pretrained(folder)
    config = json.loads((folder / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps(config | {"transformers_version": "4.50.0"}))


def test_a_target_and_a_generative_judge_read_what_mistral_common_would(folder):
    with_model(folder, transformers.AutoModelForCausalLM)
    theirs = AutoTokenizer.from_pretrained(folder)
    assert type(theirs).__name__ == "MistralCommonBackend"
    ids = theirs.apply_chat_template([{"role": "user", "content": TEXT}])["input_ids"]
    (response,) = ask(f"hf:{folder}", [TEXT], max_tokens=2)
    assert (response.status, response.prompt_tokens) == ("ok", len(ids))
    judge = open_judge(f"llm:{folder}")
    assert judge.generative.encoder.encode(exchange(TEXT, "")).ids[:-1] == ids


def test_vllm_answers_as_transformers_does(folder, monkeypatch):
    for variable, value in LOCAL_ONLY.items():
        monkeypatch.setenv(variable, os.environ.get(variable, value))
    with_model(folder, transformers.AutoModelForCausalLM, initializer_range=0.3)
    greedy = {"temperature": 0, "max_tokens": 6}
    found = ask(f"vllm:{folder}", [TEXT], engine_args=ENGINE, **greedy)
    assert found[0].status == "ok"
    assert found == ask(f"hf:{folder}", [TEXT], **greedy)


def test_a_reward_model_cuts_at_its_offsets(folder):
    with_model(folder, transformers.AutoModelForSequenceClassification, num_labels=1)
    judge = open_judge(f"rm:{folder}", settings=JudgeSettings(max_length=32))
    scores = judge.scorer.score([exchange("Hi", "Hello"), exchange(TEXT, TEXT * 9)])
    assert scores.cut.tolist() == [False, True]


def test_a_processor_gets_such_a_tokenizer_too(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    tokenizer = Checkpoint(str(folder)).load(AutoTokenizer)
    images = transformers.CLIPImageProcessorPil()
    transformers.LlavaProcessor(images, tokenizer, image_token="[IMG]").save_pretrained(tmp_path)
    assert type(AutoProcessor.from_pretrained(tmp_path).tokenizer) is not type(tokenizer)
    processor = Checkpoint(str(tmp_path)).load(AutoProcessor)
    assert processor.tokenizer.is_fast
    assert processor.tokenizer.encode(TEXT) == tokenizer.encode(TEXT)
