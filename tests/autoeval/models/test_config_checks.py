"""What a config rules out is refused on opening. No folder here has weights to load."""

import pytest

from autoeval.errors import InputError
from autoeval.judges.opening import open_judge
from autoeval.targets import vllm_engine
from autoeval.targets.opening import open_target
from data_schemas.judges import JudgeSettings
from data_schemas.targets import TargetSettings
from tests.support.tiny_chat_model import save_chat_model
from tests.support.tiny_reward_models import save_tiny_model


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_chat_model(folder / "chat")
    for labels in (1, 3):
        save_tiny_model(folder / f"labels{labels}", "llama", labels)
    for weights in folder.glob("*/model.safetensors"):
        weights.unlink()
    return folder


@pytest.fixture
def _as_if_vllm_were_installed(monkeypatch):
    monkeypatch.setattr(vllm_engine, "require_vllm", lambda *_: None)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.mark.parametrize(
    ("spec", "settings", "words"),
    [
        ("rm:{}/chat", {}, "no reward head"),
        ("rm:{}/labels3", {}, "has 3 labels"),
        ("rm:{}/labels1", {"max_length": 65}, "positions for 64 tokens"),
        ("rm:{}/labels1", {"max_length": 65, "engine": "vllm"}, "positions for 64 tokens"),
        ("llm:{}/labels1", {}, "classifier's head"),
        ("dpo:{}/labels1", {"reference_free": "sum"}, "classifier's head"),
    ],
)
def test_a_judge_of_the_wrong_kind_or_length(models, spec, settings, words):
    with pytest.raises(InputError, match=words):
        open_judge(spec.format(models), settings=JudgeSettings(**settings))


@pytest.mark.usefixtures("_as_if_vllm_were_installed")
@pytest.mark.parametrize(
    ("spec", "settings", "words"),
    [
        ("hf:{}/labels1", {}, "classifier's head"),
        ("vllm:{}/labels1", {}, "classifier's head"),
        ("vllm:{}/chat", {"temperature": 2.01}, "temperature up to 2"),
        ("vllm:{}/chat", {"engine_args": {"data_parallel_size": 4}}, "--workers 4"),
        ("vllm:{}/chat", {"engine_args": {"tensor_parallel_size": 4}}, "4 GPUs.* sees 2"),
    ],
)
def test_a_target_that_could_not_run(models, monkeypatch, spec, settings, words):
    monkeypatch.setattr("torch.accelerator.device_count", lambda: 2)
    with pytest.raises(InputError, match=words):
        open_target(TargetSettings(model=spec.format(models), **settings))
