"""Every path that differs on a GPU, against float32 on the CPU: `make check-gpu`.

In a rehearsal the CPU stands in for the GPU, in bf16 where a GPU would use it.
"""

import os
import sys
from contextlib import contextmanager
from io import StringIO
from unittest.mock import patch

import numpy as np
import pytest
import torch
from transformers import LlamaForCausalLM, LlamaForSequenceClassification

from autoeval.data.images import image_part, load_image
from autoeval.judges.light.visual.encoders import Encoder
from autoeval.judges.neural.transformer import TransformerScorer
from autoeval.judges.opening import open_judge
from autoeval.models import packing
from autoeval.models.devices import best_device, compute_dtype
from autoeval.models.embeddings import embed
from autoeval.models.tiny import tiny_causal_lm, tiny_config
from autoeval.models.weights import find_weights
from autoeval.runtime.store import Store
from autoeval.runtime.workers import on_workers, spread
from benchmarks import gpu
from benchmarks.speed.generation import LOCAL_ONLY
from data_schemas.judges import JudgeSettings
from rm_training.finetune import checkpoints
from tests.autoeval.targets.test_images import pipeline  # noqa: F401 (a fixture)
from tests.rm_training.finetune import test_finetune as alone, test_processes as together
from tests.support.pictures import looking_at, picture
from tests.support.table_files import read_battles
from tests.support.text_arenas import battles, saved
from tests.support.tiny_chat_model import answers_to, ask
from tests.support.tiny_reward_models import save_tiny_model
from tests.support.tiny_vision_models import (
    COLOURS,
    save_tiny_clip,
    save_tiny_vlm,
)

pytestmark = pytest.mark.gpu

REHEARSAL = bool(os.environ.get("AUTOEVAL_REHEARSE"))
DEVICE = torch.device("cpu" if REHEARSAL else "cuda")
GREEDY = {"temperature": 0, "max_tokens": 3}


@pytest.fixture(autouse=True)
def _setting(monkeypatch):
    assert REHEARSAL or torch.cuda.is_available(), "torch finds no CUDA GPU"
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    for variable, value in LOCAL_ONLY.items():
        monkeypatch.setenv(variable, os.environ.get(variable, value))


def half():
    """bf16, but for a GPU too old to have it."""
    return torch.bfloat16 if REHEARSAL else compute_dtype("auto", DEVICE)


def needs_two_gpus():
    if not REHEARSAL and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs, and there is one")


@contextmanager
def running_on(device, dtype):
    """Fails unless matrices were multiplied there alone, some in that type. Yields the devices."""
    devices, dtypes = set(), set()

    def watch(module, _, output):
        if isinstance(module, torch.nn.Linear):
            devices.add(output.device)
            dtypes.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(watch):
        yield devices
    assert {one.type for one in devices} == {device.type}, f"it ran on {devices or 'nothing'}"
    assert dtype in dtypes, f"it ran in {dtypes}"


@contextmanager
def on_gpu(dtype):
    """As it is left to choose, except in a rehearsal."""
    with pytest.MonkeyPatch.context() as patched, running_on(DEVICE, dtype) as devices:
        for module in ("models.causal", "judges.neural.transformer") if REHEARSAL else ():
            patched.setattr(f"autoeval.{module}.compute_dtype", lambda *_: dtype)
        yield devices


@contextmanager
def on_cpu():
    no_gpu = patch.multiple(
        torch.accelerator,
        is_available=lambda: False,
        device_count=lambda: 0,
        current_accelerator=lambda **_: None,
    )
    with no_gpu, running_on(torch.device("cpu"), torch.float32):
        yield


def assert_close(found, expected, share=0.3):
    """Unrelated values differ by their whole spread, and bf16 by a few hundredths of it."""
    error = np.abs(np.subtract(found, expected)).mean() / np.std(expected)
    print(f"The mean difference is {error:.2g} of the spread.")
    assert error < share, f"the mean difference is {error:.2g} of the values' spread"


def assert_alike(found, expected):
    """Rounding turns a random model's close calls, so not all answers can be the same."""
    same = np.mean([one == other for one, other in zip(found, expected, strict=True)])
    print(f"{same:.0%} of the answers are the same.")
    assert len(set(expected)) > len(expected) / 4, "the answers hardly depend on the prompt"
    assert same > 0.6, f"only {same:.0%} of the answers are those of the CPU"


@pytest.fixture
def llama(tmp_path):
    """Saves a model in bf16. It has layers enough to split, and heads wide enough for vLLM."""

    def save(kind="causal", seed=0):
        _, tokenizer = tiny_causal_lm(seed)
        sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 6}
        config = tiny_config(len(tokenizer), **sizes, initializer_range=0.1, num_labels=1)
        torch.manual_seed(seed)
        model = (LlamaForSequenceClassification if kind == "rm" else LlamaForCausalLM)(config)
        for part in (model.bfloat16(), tokenizer):
            part.save_pretrained(tmp_path / f"{kind}-{seed}")
        return tmp_path / f"{kind}-{seed}"

    return save


@pytest.fixture
def rewards(tmp_path):
    """Of a judge, on some battles."""

    def varied(random, _):
        return "".join(random.choice(list("abcdefgh ,.!"), random.integers(3, 60)))

    votes = read_battles([saved(battles(16, respond=varied), tmp_path / "votes.parquet")])

    def rewards(spec, **settings):
        judge = open_judge(spec, settings=JudgeSettings(**settings))
        voted = judge.vote(votes, Store())
        judge.close()
        return voted.select("reward_a", "reward_b").to_numpy()

    return rewards


def answers(model, **settings):
    prompts = [chr(65 + at) * (1 + at) for at in range(48)]
    responses = ask(model, prompts, **GREEDY | settings)
    assert not any(response.error for response in responses)
    return [response.text for response in responses]


def test_hf_target(llama):
    model, own = f"hf:{llama()}", {"engine_args": {"dtype": "bfloat16"}} if REHEARSAL else {}
    with on_cpu():
        expected = answers(model)
    with on_gpu(torch.bfloat16):
        assert_alike(answers(model, **own), expected)
        sampled = [answers(model, temperature=1, seed=seed, **own) for seed in (0, 0, 1)]
    assert sampled[0] == sampled[1] != sampled[2], "sampling does not follow the seed"


def test_hf_target_halves_its_batch(llama, capsys):
    def overflow(module, inputs):
        if isinstance(module, torch.nn.Embedding) and len(inputs[0]) > 4:
            torch.empty(2**50, device=DEVICE)  # the allocator's own error

    model = f"hf:{llama()}"
    settings = {"temperature": 1, "batch_size": 16, "engine_args": {"dtype": "float32"}}
    expected = answers(model, **settings)
    with on_gpu(torch.float32), torch.nn.modules.module.register_module_forward_pre_hook(overflow):
        assert_alike(answers(model, **settings), expected)
    assert "Out of memory: going on with batches of 4" in capsys.readouterr().err


def test_hf_target_that_sees(tmp_path):
    contexts = [looking_at(colour) for colour in COLOURS]
    settings = {"model": f"hf:{save_tiny_vlm(tmp_path)}", **GREEDY}
    with on_cpu():
        expected = answers_to(contexts, **settings)
    with on_gpu(torch.float32):
        assert answers_to(contexts, **settings) == expected


@pytest.fixture
def engine():
    pytest.importorskip("vllm", reason="needs the extra vllm")
    if REHEARSAL:
        return {"enforce_eager": True}
    return {"gpu_memory_utilization": 0.3}  # this process holds some of it too


def test_vllm_target(llama, engine):
    model = llama()
    with on_cpu():
        expected = answers(f"hf:{model}")
    assert_alike(answers(f"vllm:{model}", engine_args=engine), expected)


@pytest.mark.parametrize("kind", ["rm", "dpo", "llm"])
def test_judge_on_vllm(llama, rewards, engine, kind):
    judge = f"{kind}:{llama(kind)}"
    settings = {"reference": str(llama(seed=1))} if kind == "dpo" else {}
    with on_cpu():
        expected = rewards(judge, **settings)
    assert_close(rewards(judge, engine="vllm", engine_args=engine, **settings), expected)


@pytest.mark.parametrize("kind", ["rm", "dpo", "llm"])
def test_judge_in_bf16(llama, rewards, kind):
    judge = f"{kind}:{llama(kind)}"
    settings = {"reference": str(llama(seed=1))} if kind == "dpo" else {}
    with on_cpu():
        expected = rewards(judge, **settings)
    with on_gpu(half()), patch.object(packing, "pack", wraps=packing.pack) as pack:
        assert_close(rewards(judge, **settings), expected)
    assert pack.called, "its batches were not packed"


def test_packed_against_padded_batches():
    with running_on(DEVICE, torch.bfloat16):  # it exits if they disagree
        gpu.compare("tiny", gpu.Size(64, 64, 2, 2, 1), DEVICE, battles=8, train=True)


@pytest.mark.parametrize("kind", ["rm", "llm"])
def test_judge_across_several_gpus(llama, rewards, monkeypatch, capsys, kind):
    needs_two_gpus()
    model = llama(kind)
    with on_cpu():
        expected = rewards(f"{kind}:{model}")
    size = (model / "model.safetensors").stat().st_size * half().itemsize // 2
    if REHEARSAL:  # on cpu:0 and cpu:1, which are one device
        monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: None)
        monkeypatch.setattr("accelerate.utils.modeling.normalize_device", lambda _: "cpu")
    monkeypatch.setattr(torch.accelerator, "get_memory_info", lambda _: (size, size))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    with on_gpu(half()) as devices:
        assert_close(rewards(f"{kind}:{model}"), expected)
    assert f"{DEVICE.type}:0, {DEVICE.type}:1" in capsys.readouterr().err
    assert REHEARSAL or len(devices) == 2, f"it ran on {devices}"


def test_image_and_text_encoders(tmp_path, monkeypatch):
    clip, bert = save_tiny_clip(tmp_path / "clip"), save_tiny_model(tmp_path / "bert", "bert")

    def vectors(cache):
        monkeypatch.setenv("AUTOEVAL_CACHE", str(tmp_path / cache))
        encoder = Encoder(find_weights(clip, "config.json"))
        images = encoder.images([image_part(picture(colour)) for colour in COLOURS])
        texts = list(COLOURS)
        return images, encoder.texts(texts), embed(texts, find_weights(bert, "config.json"))

    with on_cpu():
        expected = vectors("cpu")
    with on_gpu(torch.float32):
        for pair in zip(vectors("gpu"), expected, strict=True):
            assert_close(*pair, share=0.02)


def test_diffusers_target(request):
    pytest.importorskip("diffusers", reason="needs the extra diffusers")
    model = request.getfixturevalue("pipeline")

    def pixels(prompts, **settings):
        settings |= {"engine_args": {"dtype": "bfloat16"}} if REHEARSAL else {}
        responses = ask(model, prompts, pipeline_args={"num_inference_steps": 2}, **settings)
        return np.array([load_image(image_part(one.image)) for one in responses], float)

    # Noise is drawn in the pipeline's own type, so float32 would give another picture.
    with on_gpu(torch.bfloat16):
        assert_close(pixels(["w2"], batch_size=1)[0], pixels(["w1", "w2", "w3"])[1])


@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_fine_tuning_in_bf16(tmp_path, tuning):
    base, precision = save_tiny_model(tmp_path / "base", "llama"), "bf16" if REHEARSAL else "auto"
    settings = {"tuning": tuning, "precision": precision, "gradient_checkpointing": True}
    with running_on(DEVICE, half()):
        alone.train(base, tmp_path / "out", epochs=4, **settings)
    with on_cpu():
        assert alone.accuracy(TransformerScorer(tmp_path / "out")) >= 0.9


def assert_same_model(folder, other, share=0.01):
    """By rewards: a GPU sums in no fixed order, and Adam magnifies that in weights of no effect."""
    with on_cpu():
        scores = [TransformerScorer(at).score(alone.GOOD + alone.BAD) for at in (folder, other)]
    assert_close(*(each.rewards for each in scores), share)


def test_fine_tuning_resumes(tmp_path, capsys):
    save_tiny_model(tmp_path / "base", "qwen3")
    with running_on(DEVICE, torch.float32):
        together.train(tmp_path, "unbroken", "dropout")
        dying = patch.object(checkpoints, "_write", together.dying_at(6, sys.exit))
        with dying, pytest.raises(SystemExit):
            together.train(tmp_path, "resumed", "dropout")
        together.train(tmp_path, "resumed", "dropout")
    assert "Resuming after step 3" in capsys.readouterr().err
    assert_same_model(tmp_path / "resumed", tmp_path / "unbroken")


def test_fine_tuning_with_ddp_and_fsdp(tmp_path):
    needs_two_gpus()
    save_tiny_model(tmp_path / "base", "qwen3")
    said = together.launch_two(tmp_path, os.environ).stderr
    assert f"2 training processes runs on {'the CPU' if REHEARSAL else 'cuda'}" in said
    assert "Resuming after step 3" in said
    for run, names in (("full", ["moved"]), ("lora", [])):
        together.train(tmp_path, run, run)
        for name in (f"ddp-{run}", f"fsdp-{run}", *names):
            assert_same_model(tmp_path / name, tmp_path / run)
    assert_same_model(tmp_path / "fsdp-bf16", tmp_path / "full", share=0.2)


def test_ray_workers(llama, rewards):
    pytest.importorskip("ray.data", reason="needs the extra ray")

    def device(_, items):
        yield dict.fromkeys(items, best_device().type)

    target, judge = f"hf:{llama()}", f"rm:{llama('rm')}"
    with on_cpu():
        expected = answers(target), rewards(judge)
    with on_workers(2 if REHEARSAL else min(2, torch.cuda.device_count())):
        assert_alike(answers(target), expected[0])
        assert_close(rewards(judge), expected[1])
        assert list(spread(device, StringIO(), [{"at": None}], 1)) == [{"at": DEVICE.type}]
