"""Someone else's model, pack or trained folder runs none of its code unless the user says so."""

import builtins
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import dynamic_module_utils

import pipelines
from autoeval.errors import InputError
from autoeval.judges.opening import open_judge
from autoeval.judges.trained import TrainedJudge, training_data_of
from autoeval.models.embeddings import embed
from autoeval.models.weights import Weights, find_weights
from autoeval.runtime.hashing import digest_files
from data_schemas.judges import JudgeSettings
from tests.support.command_line import command
from tests.support.text_arenas import answers, battles, saved, strengths
from tests.support.tiny_chat_model import ask, save_adapter, save_chat_model
from tests.support.tiny_reward_models import save_tiny_model

VOTES = battles(60, models=strengths(3))
AUTO_CLASSES = [
    "Config",
    "Model",
    "ModelForCausalLM",
    "ModelForSequenceClassification",
    "Processor",
]
OWN_CODE = {
    "model_type": "own",
    "auto_map": {f"Auto{name}": "own.Own" for name in AUTO_CLASSES},
}


@pytest.fixture(autouse=True)
def marker(tmp_path, monkeypatch):
    """The file that untrusted code writes. A user who is asked says yes, so none may be."""
    monkeypatch.setattr(builtins, "input", lambda *_: "y")
    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    saved(VOTES, tmp_path / "votes.parquet")
    saved(answers(VOTES, 0), tmp_path / "answers.parquet")
    yield tmp_path / "marker"
    assert not (tmp_path / "marker").exists()


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def with_code(folder, marker):
    (folder / "own.py").write_text(f"open({str(marker)!r}, 'w').close()\n")
    return folder


@pytest.fixture
def untrusted(tmp_path, marker):
    folder = with_code(save_chat_model(tmp_path / "untrusted"), marker)
    edit(folder / "config.json", **OWN_CODE, vision_config={})
    own_tokenizer = {"AutoTokenizer": ["own.Own", None]}
    edit(folder / "tokenizer_config.json", tokenizer_class="Own", auto_map=own_tokenizer)
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "rank votes.parquet --judge length --target hf:untrusted",
        "score answers.parquet --judge rm:untrusted",
        "score answers.parquet --judge rm:untrusted --judge-engine vllm",
        "score answers.parquet --judge dpo:untrusted --reference-free sum",
        "score answers.parquet --judge llm:untrusted",
        "train votes.parquet --out out --backbone untrusted",
        "train votes.parquet --out out --features untrusted",
    ],
)
def test_a_models_own_code_is_neither_run_nor_offered(untrusted, capsys, line):
    assert "trust_remote_code" in command(capsys, *line.split()).error


def test_nor_is_an_embedders(untrusted):
    with pytest.raises(InputError, match="custom code"):
        embed(["Hi"], find_weights("untrusted", "config.json"))


def test_the_code_runs_when_it_is_trusted(untrusted, marker):
    with pytest.raises(InputError, match=r"brings does not run.*Own"):
        open_judge("llm:untrusted", settings=JudgeSettings(trust_remote_code=True))
    marker.unlink()


def test_rewards_from_a_models_own_code_are_stored_apart(untrusted):
    edit(untrusted / "config.json", architectures=["OwnForSequenceClassification"])
    trusting = open_judge("rm:untrusted", settings=JudgeSettings(trust_remote_code=True))
    assert trusting.identity != open_judge("rm:untrusted").identity


@pytest.mark.parametrize(
    "index",
    [
        {"_class_name": ["own", "Own"]},
        {"text_encoder": ["own", "Own"]},
        {"text_encoder": ["transformers", "AutoModel"]},
        {"tokenizer": ["transformers", "AutoTokenizer"]},
    ],
)
def test_nor_is_a_pipelines(untrusted, marker, tmp_path, index):
    (folder := tmp_path / "pipeline").mkdir()
    untrusted.rename(with_code(folder, marker) / next(iter(index)))
    absent = ["vae", "unet", "scheduler", "text_encoder", "tokenizer"]
    plain = dict.fromkeys([*absent, "safety_checker", "feature_extractor"], (None, None))
    plain["_class_name"] = "StableDiffusionPipeline"
    (folder / "model_index.json").write_text(json.dumps(plain | index))
    with pytest.raises(InputError, match="cannot be loaded"):
        ask("diffusers:pipeline", ["Hi"])


class Pickled:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


def test_a_pickle_gives_only_tensors(tmp_path, capsys):
    folder = Path(save_tiny_model(tmp_path / "pickled", "llama", labels=1))
    (folder / "model.safetensors").unlink()
    torch.save({"weights": Pickled()}, folder / "pytorch_model.bin")
    assert "pickle" in command(capsys, "score", "answers.parquet", "--judge", "rm:pickled").error
    with pytest.raises(InputError, match="cannot be loaded"):
        embed(["Hi"], find_weights("pickled", "config.json"))


def test_an_adapter_names_no_module_and_holds_no_pickle(tmp_path, marker):
    adapter = with_code(save_adapter(save_chat_model(tmp_path / "base"), tmp_path / "lora"), marker)
    sys.path.append(str(tmp_path))  # as under `python -m`
    edit(adapter / "adapter_config.json", megatron_config={"on": 1}, megatron_core="lora.own")
    with pytest.raises(InputError, match="trust_remote_code"):
        ask("hf:base", ["Hi"], lora="lora")
    edit(adapter / "adapter_config.json", megatron_config=None)
    (adapter / "adapter_model.safetensors").unlink()
    torch.save({"weights": Pickled()}, adapter / "adapter_model.bin")
    with pytest.raises(InputError, match="adapter"):
        ask("hf:base", ["Hi"], lora="lora")


def test_a_trained_folder_cannot_trust_itself(tmp_path, marker, capsys):
    save_tiny_model(tmp_path / "base", "llama")
    train = "train votes.parquet --max-steps 1 --max-length 16 --json --out"
    (tmp_path / "theirs.toml").write_text("fine_tune.trust_remote_code = true")
    card = command(capsys, *f"{train} theirs --backbone base --config theirs.toml".split()).json
    folder = with_code(tmp_path / "theirs", marker)
    edit(folder / "config.json", **OWN_CODE)
    edit(folder / "card.json", checksum=digest_files(folder / name for name in card["files"]))
    saved(battles(60, 1, strengths(3)), tmp_path / "votes.parquet")
    for line in ("score answers.parquet --judge theirs", f"{train} ours --update theirs"):
        assert "trust_remote_code" in command(capsys, *line.split()).error


@pytest.fixture
def forge(tmp_path, capsys):
    """Makes the pack `p`, and gives a function that changes its manifest and checksum."""
    assert command(capsys, "pack", "votes.parquet", "--judge", "length", "--out", "p").status == 0
    manifest, sums = tmp_path / "p/pack.json", tmp_path / "p/checksums.json"

    def forge(**fields):
        edit(manifest, **fields)
        others = json.loads(sums.read_text())["files"]
        edit(sums, files=others | {manifest.name: digest_files([manifest])})

    return forge


def test_a_pack_cannot_name_code_or_a_server_as_its_judge(forge, tmp_path, marker, capsys):
    sys.path.append(str(with_code(tmp_path, marker)))
    for name in ("python:own:Own", "api:theirs"):
        (tmp_path / name).mkdir()  # unpacked beside it, so that the name is a folder's too
        forge(judge={"name": name, "identity": {}, "models": []})
        error = command(capsys, "rank", "p", "--target", "file:answers.parquet").error
        assert "Name that judge with --judge" in error


def test_a_pack_puts_no_trust_or_key_in_the_saved_config(forge, tmp_path, capsys):
    trusted = {"model": "hf:theirs", "trust_remote_code": True}
    forge(settings={"opponents": [trusted, {"model": "api:theirs", "api_key_env": "HF_TOKEN"}]})
    first = command(capsys, "rank", "p", "--target", "file:answers.parquet", "--json").json
    config = tmp_path / "autoeval-runs/rank.toml"
    assert "hf:theirs" in config.read_text()
    assert not re.search("trust_remote_code = true|HF_TOKEN", config.read_text())
    assert command(capsys, "rank", "--config", config, "--json").json["models"] == first["models"]


def test_the_hubs_libraries_report_nothing_and_ask_for_no_conversion():
    script = """
import os, pipelines.cli, huggingface_hub.constants as hub
assert hub.HF_HUB_DISABLE_TELEMETRY and os.environ["DISABLE_SAFETENSORS_CONVERSION"] == "1"
"""
    plain = {name: value for name, value in os.environ.items() if "DISABLE_" not in name}
    subprocess.run([sys.executable, "-c", script], env=plain, check=True)


def test_a_trained_model_on_the_hub_still_knows_what_it_saw(tmp_path, monkeypatch):
    pipelines.train(battles(100), folder := tmp_path / "rm")
    commit = "a" * 40
    shutil.copytree(folder, tmp_path / "hub/models--lab--rm/snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert (
        training_data_of(Weights("lab/rm", commit)).models
        == TrainedJudge(folder).training_data.models
    )
    assert "m0" in training_data_of(Weights("lab/rm", commit)).models
    assert not training_data_of(Weights("lab/other", commit)).models
