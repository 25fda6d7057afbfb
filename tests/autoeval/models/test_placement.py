"""Judges across devices. accelerate really dispatches them, to CPUs that pose as GPUs."""

import numpy as np
import pytest
import torch
from accelerate.hooks import AlignDevicesHook
from transformers import AutoConfig, AutoModelForCausalLM

from autoeval.data.conversations import exchange
from autoeval.errors import RunError
from autoeval.judges.generative.readout import GenerativeJudge
from autoeval.judges.opening import open_judge
from autoeval.lens.lens import Lens
from autoeval.models import devices
from autoeval.models.packing import is_packing, pack
from data_schemas.judges import JudgeSettings
from tests.support.tiny_chat_model import save_chat_model
from tests.support.tiny_reward_models import planted_pairs, save_tiny_model

CONVERSATIONS = [side for pair in planted_pairs(3) for side in pair]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in ("llama", "gemma2"):
        save_tiny_model(folder / name, name, labels=1, num_hidden_layers=8, initializer_range=0.2)
    config = AutoConfig.from_pretrained(save_chat_model(folder / "chat"), num_hidden_layers=8)
    config.tie_word_embeddings = True
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / "chat")
    return folder


@pytest.fixture
def gpus(monkeypatch):
    """Gives each its free memory, as a share of a model's weights."""

    def with_room(folder, *shares):
        size = (folder / "model.safetensors").stat().st_size
        monkeypatch.setattr(torch.accelerator, "device_count", lambda: len(shares))
        monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: None)
        monkeypatch.setattr(torch.accelerator, "get_memory_info", lambda at: (shares[at] * size, 0))

    monkeypatch.setattr(devices, "_announced", set())
    # A tensor that is moved to cpu:1 says that it is on cpu, which accelerate does not expect.
    monkeypatch.setattr("accelerate.utils.modeling.normalize_device", lambda _: "cpu")
    return with_room


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        ("rm:llama", {}),
        ("rm:gemma2", {}),
        ("dpo:chat", {"reference_free": "sum"}),
        ("llm:chat", {"labels": ("Y", "N"), "prompt": "{conversation}{answer}"}),
    ],
)
def test_a_judge_too_large_for_one_gives_the_same_rewards(models, gpus, capsys, spec, settings):
    kind, name = spec.split(":")

    def rewards():
        judge = open_judge(f"{kind}:{models / name}", settings=JudgeSettings(**settings))
        return judge.scorer.score(CONVERSATIONS).rewards

    whole = rewards()
    assert f"{name} runs on the CPU in float32." in capsys.readouterr().err
    gpus(models / name, 0.8, 0.8)
    np.testing.assert_allclose(rewards(), whole, atol=1e-5)
    assert f"{name} runs on cpu:0, cpu:1 in float32." in capsys.readouterr().err


def test_it_keeps_packing_and_a_float32_head_beside_the_embeddings(models, gpus):
    gpus(models / "llama", 0.4, 0.4)
    scorer = open_judge(f"rm:{models}/llama", settings=JudgeSettings(precision="bf16")).scorer
    assert np.isfinite(scorer.score(CONVERSATIONS).rewards).all()
    model, _ = scorer.loaded()
    assert is_packing(model)
    assert (model.score.weight.dtype, model.model.dtype) == (torch.float32, torch.bfloat16)
    parts = ("model.embed_tokens", "score", "model.norm")
    assert [model.hf_device_map[part] for part in parts] == ["cpu:0", "cpu:0", "cpu:1"]


def test_a_packing_follows_the_layers_to_their_device():
    packing = pack([[1, 2], [1, 3]], torch.device("cpu"))
    _, moved = AlignDevicesHook("meta").pre_forward(torch.nn.Identity(), packing=packing)
    assert moved["packing"].keys_p.is_meta
    assert moved["packing"].blocks == packing.blocks


def test_the_lens_reads_a_judge_across_devices(models, gpus):
    whole = Lens(f"rm:{models}/llama").attribution("w1", "good").values
    gpus(models / "llama", 0.8, 0.8)
    assert Lens(f"rm:{models}/llama").attribution("w1", "good").values == pytest.approx(whole)


def test_a_judge_that_fits_one_is_not_split_and_one_that_fits_none_stops(models, gpus):
    gpus(models / "llama", 0.5, 2)
    assert not hasattr(open_judge(f"rm:{models}/llama").scorer.loaded()[0], "hf_device_map")
    gpus(models / "llama", 0.4, 0.4)
    with pytest.raises(RunError, match=r"CUDA_VISIBLE_DEVICES.*leave --workers out"):
        open_judge(f"rm:{models}/llama").scorer.loaded()


class _OnAnAppleGpu(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        with torch._C.DisableTorchFunctionSubclass():
            if isinstance(result, cls) and result.dtype == torch.float64:
                raise TypeError("MPS has no float64")
        return result


def test_float64_waits_until_the_logits_have_left_the_gpu(models):
    def on_apple(model):
        model.model.norm.register_forward_hook(lambda *given: given[-1].as_subclass(_OnAnAppleGpu))

    judge, item = GenerativeJudge.from_tiny(), [("2 + 2?", "4")]
    expected = [judge.score(item, readout) for readout in ("verdict", "likert")]
    on_apple(judge.causal.model)
    assert [judge.score(item, readout) for readout in ("verdict", "likert")] == expected

    scorer = open_judge(f"dpo:{models}/chat", settings=JudgeSettings(reference_free="sum")).scorer
    reward = scorer.score([exchange(*item[0])]).rewards
    on_apple(scorer._policy.model)
    assert scorer.score([exchange(*item[0])]).rewards == reward
