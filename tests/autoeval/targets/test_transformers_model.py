import gc
import json
import shutil
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedModel

from autoeval.data.conversations import message
from autoeval.errors import InputError, RunError
from autoeval.models.collect import collect_responses
from autoeval.models.weights import find_weights
from autoeval.runtime.spend import uncapped
from autoeval.runtime.store import Store
from autoeval.targets.chat_format import ChatFormat, load_tokenizer
from autoeval.targets.opening import open_target
from data_schemas.targets import TargetSettings
from tests.support.tiny_chat_model import (
    CONTEXT_LENGTH,
    TEMPLATE,
    ask,
    save_adapter,
    save_chat_model,
)

PROMPTS = ["Hi", "A longer question?", "</s><s>u:<think>", "é 日本 🙂", "x" * 60, "x" * 75, "7"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_chat_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def identity(folder, **settings):
    return open_target(TargetSettings(model=f"hf:{folder}", **settings)).identity


def edit_weights(path, edit):
    weights = load_file(path)
    edit(weights)
    save_file(weights, path, metadata={"format": "pt"})


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2"])
def test_sampled_answers_do_not_depend_on_the_batch_or_on_a_break(tmp_path, architecture):
    model = f"hf:{save_chat_model(tmp_path, architecture)}"
    sampling = {"temperature": 1, "top_p": 0.9, "max_tokens": 20}
    together = ask(model, PROMPTS, **sampling)
    store = Store()
    ask(model, PROMPTS[2:5], store, batch_size=1, **sampling)
    assert ask(model, PROMPTS[::-1], store, batch_size=3, **sampling)[::-1] == together
    assert len({response.text for response in together}) > 4
    assert ask(model, PROMPTS[:2], seed=1, **sampling) != together[:2]


def test_greedy_answers_are_those_of_plain_transformers_without_its_hidden_defaults(copy):
    tokenizer = AutoTokenizer.from_pretrained(copy)
    inputs = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], return_tensors="pt")
    output = AutoModelForCausalLM.from_pretrained(copy).generate(**inputs, max_new_tokens=30)
    length = inputs["input_ids"].shape[1]
    GenerationConfig(eos_token_id=1, no_repeat_ngram_size=1).save_pretrained(copy)
    (response,) = ask(f"hf:{copy}", ["Hi"], temperature=0, max_tokens=30)
    assert response.text == tokenizer.decode(output[0, length:], skip_special_tokens=True)
    assert response.prompt_tokens == length == len("u:Hia:") + 2  # one start and one end token


def test_first_tokens_follow_the_softmax_at_the_temperature(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], return_tensors="pt")
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(folder)(**inputs).logits[0, -1]
    expected = Counter()
    for token, share in enumerate((logits / 0.8).softmax(0).tolist()):
        expected[tokenizer.decode([token])] += share
    settings = TargetSettings(model=f"hf:{folder}", temperature=0.8, max_tokens=1, batch_size=1000)
    contexts = {str(number): (message("user", "Hi"),) for number in range(2000)}
    drawn = Counter(
        response.text for _, response in open_target(settings).generate(contexts, uncapped())
    )
    for text, share in expected.most_common(4):
        assert drawn[text] / 2000 == pytest.approx(share, abs=4 * (share / 2000) ** 0.5)


def test_a_narrow_top_p_is_greedy(folder):
    narrow = ask(f"hf:{folder}", PROMPTS, temperature=2, top_p=1e-6, max_tokens=8)
    assert narrow == ask(f"hf:{folder}", PROMPTS, temperature=0, max_tokens=8)


def test_each_prompt_gets_the_room_it_leaves(folder):
    full = CONTEXT_LENGTH - len("u:a:") - 2
    prompts = ["x" * full, "x" * (full - 1), "x" * (full - 5), "x"]
    none, one, five, plenty = ask(f"hf:{folder}", prompts, temperature=0, max_tokens=12)
    assert (none.status, none.text) == ("too_long", "")
    assert [response.completion_tokens for response in (one, five, plenty)] == [1, 5, 12]
    assert five.truncated


def test_reasoning_tags_survive_decoding_though_they_are_special_tokens(folder):
    settings = TargetSettings(model=f"hf:{folder}", chat_template_args={"thinking": True})
    chat = ChatFormat(load_tokenizer(find_weights(str(folder), "config.json"), settings), settings)
    ids = chat.tokenizer.encode("Hm</think>4</s>")
    assert chat.decode(chat.encode((message("user", "Hi"),)), ids) == "<think>Hm</think>4"


def test_reasoning_that_the_template_opened_and_nothing_closed_is_no_answer(folder):
    (response,) = ask(f"hf:{folder}", ["Hi"], max_tokens=4, chat_template_args={"thinking": True})
    assert (response.status, response.text) == ("unfinished_reasoning", "")


def test_a_prompt_that_the_template_refuses_fails_alone(folder):
    picky = "{% if messages[0].content == 'bad' %}{{ raise_exception('No') }}{% endif %}" + TEMPLATE
    responses = ask(f"hf:{folder}", ["bad", "good"], max_tokens=4, chat_template=picky)
    assert [response.status for response in responses] == ["error", "ok"]


def test_an_adapter_changes_the_answers_and_the_identity(folder, tmp_path):
    adapter = str(save_adapter(folder, tmp_path / "adapter"))
    greedy = {"temperature": 0, "max_tokens": 12}
    plain = ask(f"hf:{folder}", PROMPTS, **greedy)
    assert ask(f"hf:{folder}", PROMPTS, lora=adapter, **greedy) != plain
    assert open_target(TargetSettings(model=f"hf:{folder}", lora=adapter)).name == "tiny+adapter"
    before = identity(folder, lora=adapter)
    save_adapter(folder, adapter, seed=1)
    assert identity(folder, lora=adapter) != before


def test_an_incomplete_adapter_is_refused(folder, tmp_path):
    edit_weights(save_adapter(folder, tmp_path) / "adapter_model.safetensors", dict.popitem)
    with pytest.raises(InputError, match="does not fit"):
        ask(f"hf:{folder}", ["Hi"], lora=str(tmp_path))


def test_identity_follows_the_content_of_weights_and_template(folder, copy, tmp_path):
    assert identity(copy, batch_size=1) == identity(folder)
    assert identity(save_chat_model(copy, seed=1)) != identity(folder)
    assert identity(folder, engine_args={"dtype": "bfloat16"}) != identity(folder)
    template = tmp_path / "template.jinja"
    template.write_text(TEMPLATE)
    assert identity(folder, chat_template=str(template)) == identity(folder)
    template.write_text(TEMPLATE + " ")
    assert identity(folder, chat_template=str(template)) != identity(folder)


def test_weights_are_freed_afterwards_and_not_loaded_for_a_finished_run(copy):
    def models_alive():
        return sum(PreTrainedModel in type(thing).__mro__ for thing in gc.get_objects())

    gc.collect()
    before, store = models_alive(), Store()
    target = open_target(TargetSettings(model=f"hf:{copy}", max_tokens=4))
    contexts = {"key": (message("user", "Hi"),)}
    first = collect_responses(target, contexts, store)
    assert models_alive() == before
    (copy / "model.safetensors").unlink()
    assert collect_responses(target, contexts, store) == first


@pytest.mark.parametrize(
    ("edit", "error", "words"),
    [
        (lambda weights: weights.pop("lm_head.weight"), InputError, "lacks weights.*lm_head"),
        (lambda weights: weights["lm_head.weight"].fill_(torch.nan), RunError, "not finite"),
    ],
)
def test_damaged_weights_give_no_answers(copy, edit, error, words):
    edit_weights(copy / "model.safetensors", edit)
    with pytest.raises(error, match=words):
        ask(f"hf:{copy}", ["Hi"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "hf:./no/such/folder"}, "not a folder"),
        ({"lora": "./no/such/adapter"}, "adapter_config.json"),
        ({"revision": "v2"}, "has no revision"),
        ({"chat_template": "missing.jinja"}, "neither Jinja text nor a file"),
        ({"chat_template": "{% for %}"}, "fails on a plain question"),
        ({"chat_template": "{{ prompt }}"}, "leaves out the prompt"),
        ({"chat_template": "{{ messages[-1].content }}", "system_prompt": "Hi"}, "system prompt"),
        ({"chat_template_args": {"thinkin": True}}, "does not use 'thinkin'"),
        ({"engine_args": {"token": "secret"}}, "HF_TOKEN"),
    ],
)
def test_bad_settings_fail_on_opening(folder, settings, words):
    with pytest.raises(InputError, match=words):
        open_target(TargetSettings(**{"model": f"hf:{folder}"} | settings))


def test_an_unknown_engine_argument_is_refused(folder):
    with pytest.raises(InputError, match="max_model_len"):
        ask(f"hf:{folder}", ["Hi"], engine_args={"max_model_len": 9})


def test_a_model_without_a_template_asks_for_one(tmp_path):
    with pytest.raises(InputError, match="no chat template"):
        identity(save_chat_model(tmp_path, template=None))


def test_a_models_own_code_is_not_run_by_default(copy):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (copy / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (copy / "own.py").write_text("raise SystemExit('the code was run')")
    with pytest.raises(InputError, match="trust_remote_code"):
        ask(f"hf:{copy}", ["Hi"])


def test_a_real_model_answers_and_is_pinned_to_its_commit():
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    (response,) = ask(
        f"hf:{model}", ["What is the capital of France?"], temperature=0, max_tokens=9
    )
    assert "Paris" in response.text
    assert not response.truncated
    assert len(identity(model)["model"].removeprefix(f"{model}@")) == 40
