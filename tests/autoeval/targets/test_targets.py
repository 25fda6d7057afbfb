import subprocess
import sys
import tomllib

import polars as pl
import pytest
import tomlkit
from pydantic import ValidationError

from autoeval.errors import InputError
from autoeval.models import weights
from autoeval.models.reasoning import strip_reasoning
from autoeval.runtime.hashing import digest_files
from autoeval.targets.kinds import TARGET_KINDS, settings_taken
from autoeval.targets.opening import open_target
from data_schemas.targets import Response, TargetSettings
from tests.support.tiny_chat_model import ask, contexts_of


def answers_file(path, rows):
    pl.DataFrame(rows, schema=["model", "prompt", "response"], orient="row").write_parquet(path)
    return f"file:{path}"


def test_settings_round_trip_through_json_and_toml():
    settings = TargetSettings(
        model="vllm:m",
        chat_template="{{ a }}\n'\"",
        reasoning_tags=("[", "]"),
        engine_args={"hf_overrides": {"factors": [1, 2.5]}, "enforce_eager": True},
    )
    assert TargetSettings.model_validate_json(settings.model_dump_json()) == settings
    toml = tomlkit.dumps(settings.model_dump(mode="json", exclude_none=True))
    assert TargetSettings(**tomllib.loads(toml)) == settings
    with pytest.raises(ValidationError, match="null"):
        TargetSettings(model="vllm:m", engine_args={"a": {"b": [None]}})


def test_every_setting_is_taken_by_some_kind():
    taken = (kind.settings for kind in TARGET_KINDS.values())
    assert frozenset().union(*taken) == set(TargetSettings.model_fields)


@pytest.mark.parametrize("spec", ["gpt-4", "hf:", "openai:gpt-4", ""])
def test_a_bad_spec_shows_the_good_ones(spec):
    with pytest.raises(
        InputError,
        match="vllm:MODEL, hf:MODEL, api:MODEL, diffusers:MODEL, python:MODULE:NAME or file",
    ):
        open_target(TargetSettings(model=spec))


@pytest.mark.parametrize(
    ("spec", "setting", "value"),
    [
        ("file:a.csv", "temperature", 0),
        ("api:m", "lora", "a"),
        ("hf:m", "concurrency", 2),
        ("vllm:m", "batch_size", 2),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_an_error(spec, setting, value):
    assert setting not in settings_taken(spec)
    with pytest.raises(InputError, match=f"cannot honour {setting}"):
        open_target(TargetSettings(model=spec, **{setting: value}))


def test_a_missing_vllm_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(InputError, match="pip install 'vllm>="):
        open_target(TargetSettings(model="vllm:m"))


def test_importing_targets_loads_no_engine():
    engines = {"torch", "transformers", "openai"}
    modules = "sys, autoeval.targets.opening, autoeval.models.collect"
    check = f"import {modules}; print({engines} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("raw", "status", "text", "reasoning"),
    [
        ("  plain\n", "ok", "  plain\n", None),
        ("\n<think>\nHm\n</think>\n\n4", "ok", "4", "Hm"),
        ("Hm</think>4", "ok", "4", "Hm"),
        ("<think></think>4", "ok", "4", None),
        ("<think>Hm</think>End with </think>.", "ok", "End with </think>.", "Hm"),
        ("Use <think> and </think>.", "ok", "Use <think> and </think>.", None),
        ("<think>Hm", "unfinished_reasoning", "", "Hm"),
        ("<think>Hm</think> ", "empty", "", "Hm"),
        (" \n", "empty", "", None),
    ],
)
def test_reasoning_is_set_apart(raw, status, text, reasoning):
    response = strip_reasoning(Response(text=raw), ("<think>", "</think>"))
    assert response == Response(status=status, text=text, reasoning=reasoning)


def test_recorded_answers_are_stripped_and_their_failures_counted(tmp_path):
    rows = [("m", "a", "[Hm] 4"), ("m", "b", "$ERROR$"), ("m", "c", None)]
    spec = answers_file(tmp_path / "a.parquet", rows)
    target = open_target(TargetSettings(model=spec))
    assert (target.name, target.covered) == ("m", set(contexts_of("abc")))
    responses = ask(spec, "abcd", reasoning_tags=("[", "]"))
    assert [response.status for response in responses] == ["ok", "error", "empty", "missing"]
    assert [response.text for response in responses] == ["4", "", "", ""]


def test_a_name_picks_one_of_several_recorded_models(tmp_path):
    spec = answers_file(tmp_path / "a.parquet", [("one", "a", "1"), ("two", "a", "2")])
    assert ask(spec, "a", name="two")[0].text == "2"
    for name in (None, "three"):
        with pytest.raises(InputError, match="--name: one, two"):
            ask(spec, "a", name=name)


def test_a_file_that_names_no_model_is_called_by_its_stem(tmp_path):
    (tmp_path / "mine-v1.5.csv").write_text("prompt,response\na,1\n")
    assert open_target(TargetSettings(model=f"file:{tmp_path}/mine-v1.5.csv")).name == "mine-v1.5"


def test_recorded_identity_follows_the_answers_and_not_their_order(tmp_path):
    def identity(rows):
        return open_target(
            TargetSettings(model=answers_file(tmp_path / "a.parquet", rows))
        ).identity

    rows = [("m", "a", "1"), ("m", "a", "2"), ("m", "b", "3")]
    assert identity(rows) == identity(rows[::-1]) != identity([*rows[:2], ("m", "b", "4")])


def test_every_failed_call_in_arena_hard_is_a_status(data):
    path = data / "answers/arena-hard-answers.parquet"
    table = pl.read_parquet(path)
    model = table.filter(pl.col("response") == "$ERROR$")["model"].mode().min()
    rows = table.filter(pl.col("model") == model)
    responses = ask(f"file:{path}", rows["prompt"], name=model)
    expected = ["error" if text == "$ERROR$" else "ok" for text in rows["response"]]
    assert [response.status for response in responses] == expected


def test_large_weights_are_read_again_only_when_they_change(tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr(weights, "_WORTH_REMEMBERING", 0)
    monkeypatch.setattr(
        weights, "digest_files", lambda files: read.append(files) or digest_files(files)
    )
    (tmp_path / "config.json").write_text("{}")

    def version(content=None):
        if content:
            (tmp_path / "model.safetensors").write_bytes(content)
        return weights.find_weights(str(tmp_path), "config.json").version

    assert (version(b"one") == version(), len(read)) == (True, 1)
    assert version() != version(b"other")
