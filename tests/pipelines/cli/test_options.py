"""Real command lines become the settings that they name."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import pytest
import typer
from pydantic import Field
from typer.testing import CliRunner

from autoeval.judges.kinds import JUDGE_KINDS
from autoeval.targets.kinds import TARGET_KINDS
from data_schemas.base import Settings
from data_schemas.judges import JudgeSettings
from data_schemas.targets import TargetSettings
from pipelines.cli import app
from pipelines.cli.deriving import derived, taking
from pipelines.cli.help_page import Section
from tests.support.command_line import command

# A value other than the default, for every setting of a judge or a target.
VALUES = {
    **dict.fromkeys(("name", "revision", "reference", "prompt", "system_prompt"), "some text"),
    **dict.fromkeys(("chat_template", "lora", "base_url", "api_key_env"), "WORD"),
    **dict.fromkeys(("max_length", "max_tokens", "seed", "batch_size", "concurrency"), 17),
    **dict.fromkeys(("temperature", "top_p", "timeout"), 0.25),
    **dict.fromkeys(("trust_remote_code", "run_code"), True),
    **dict.fromkeys(("labels", "reasoning_tags"), ("[a]", "[/a]")),
    **{f"{of}_args": {of: [1]} for of in ("engine", "chat_template", "processor", "pipeline")},
    "extra_body": {"stop": ["."]},
    "retries": 0,
    "precision": "int8",
    "engine": "vllm",
    "reference_free": "avg",
    "readout": "likert",
}
BARE_JUDGE_OPTIONS = {"run_code", "reference", "reference_free", "readout", "labels"}
PASSED = SimpleNamespace(failed=False)
JUDGING = {
    "rank": ["votes.csv"],
    "compare": ["votes.csv"],
    "pack": ["votes.csv", "--out", "pack"],
    "backtest": ["votes.csv"],
    "bench": ["votes.csv"],
    "score": ["answers.csv"],
    "inspect": ["--prompt", "Hi", "--chosen", "Hey", "--rejected", "No"],
}


def written(name, value):
    flag = "--" + name.replace("_", "-")
    if value is True:
        return [flag]
    if isinstance(value, tuple):
        return [flag, ",".join(value)]
    return [flag, json.dumps(value) if isinstance(value, dict) else value]


@pytest.fixture
def settings_of(monkeypatch, capsys):
    """The settings with which a command line calls its function."""

    def parse(verb, *arguments):
        passed = []
        monkeypatch.setattr(
            f"pipelines.{verb}",
            lambda *given, **named: passed.extend([*given, *named.values()]) or PASSED,
        )
        monkeypatch.setattr("pipelines.cli.verbs.show", lambda *_, **__: None)
        finished = command(capsys, verb, *arguments)
        assert finished.status == 0, finished.err
        return next(one for one in passed if isinstance(one, Settings))

    return parse


def test_these_are_all_the_commands_that_take_a_judge_or_a_target():
    commands = typer.main.get_command(app).commands.items()
    pairs = [(verb, parameter.opts[0]) for verb, one in commands for parameter in one.params]
    assert {verb for verb, flag in pairs if flag == "--judge"} == set(JUDGING)
    assert {verb for verb, flag in pairs if flag == "--target"} == {"rank", "compare"}


@pytest.mark.parametrize("verb", JUDGING)
def test_every_setting_of_a_judge_can_be_given(settings_of, verb):
    values = {name: VALUES[name] for name in JudgeSettings.model_fields}
    options = [
        word
        for name, value in values.items()
        for word in written(name if name in BARE_JUDGE_OPTIONS else f"judge_{name}", value)
    ]
    settings = settings_of(verb, *JUDGING[verb], "--judge", "api:judge", *options)
    assert getattr(settings, "judge_settings", settings) == JudgeSettings(**values)


@pytest.mark.parametrize("name", sorted(TargetSettings.model_fields.keys() - {"model"}))
def test_every_setting_of_a_target_can_be_given(settings_of, name):
    kind = next(prefix for prefix, kind in TARGET_KINDS.items() if name in kind.settings)
    option = written("target_seed" if name == "seed" else name, VALUES[name])
    (target,) = settings_of("rank", "votes.csv", "--target", f"{kind}:new", *option).targets
    assert target.model_dump(exclude_defaults=True) == {"model": f"{kind}:new", name: VALUES[name]}


def test_the_seed_of_the_targets_is_the_runs_unless_it_is_given(settings_of):
    def seeds(*options):
        run = settings_of("rank", "v.csv", "--target", "hf:new", "--opponent", "hf:old", *options)
        return run.seed, run.rating.seed, run.targets[0].seed, run.opponents[0].seed

    assert seeds("--seed", 3) == (3, 3, 3, 3)
    assert seeds("--seed", 3, "--target-seed", 0) == (3, 3, 0, 0)


def test_the_baseline_answers_as_the_targets_do_and_keeps_its_own_weights(settings_of):
    both = "v.csv", "--baseline", "hf:old", "--target", "hf:new", "--seed", 3, "--max-tokens", 9
    own = "--lora", "tuned", "--revision", "b", "--target-seed", 4, "--baseline-revision", "a"
    run = settings_of("compare", *both, *own)
    baseline, target = (
        one.model_dump(exclude_defaults=True) for one in (run.baseline, *run.targets)
    )
    assert baseline == {"model": "hf:old", "max_tokens": 9, "seed": 3, "revision": "a"}
    assert target == baseline | {"model": "hf:new", "seed": 4, "revision": "b", "lora": "tuned"}
    # An option that only the baseline takes is no mistake.
    run = settings_of("compare", "v.csv", "--baseline=hf:old", "--target=file:a.csv", "--top-p=0.5")
    assert run.baseline.top_p == 0.5


def test_an_option_that_no_target_takes_is_refused_by_its_name(capsys):
    error = command(capsys, "rank", "v.csv", "--target", "file:a.csv", "--target-seed", 1).error
    assert error == "Error: --target-seed does not apply to file:a.csv. Leave it out."


def test_options_override_a_config_and_keep_the_rest_of_it(settings_of, tmp_path):
    config = tmp_path / "rank.toml"
    config.write_text(
        'votes = "votes.csv"\njudge = "api:judge"\n'
        "[judge_settings]\nretries = 9\ntimeout = 5\nextra_body = {a = 1}\n"
        '[[targets]]\nmodel = "hf:new"\ntemperature = 0.1\ntop_p = 0.5\n'
    )
    options = ["--judge-retries", 0, "--judge-extra-body", '{"b": 2}', "--temperature", 0]
    settings = settings_of("rank", "--config", config, *options)
    assert settings.judge_settings == JudgeSettings(
        retries=0, timeout=5, extra_body={"a": 1, "b": 2}
    )
    assert settings.targets == (TargetSettings(model="hf:new", temperature=0, top_p=0.5),)


def test_a_described_field_becomes_an_option():
    class New(Settings):
        top_n: int = Field(3, description="How many.")
        mode: Literal["fast", "slow"] | None = Field(None, description="How.")
        cache: bool = Field(True, description="Keep nothing.")
        log: Path | None = Field(None, description="Where.")
        rare: int = 0

    seen, new = [], typer.Typer(rich_markup_mode=None)
    new.command()(taking(*derived(New, Section.GENERAL))(lambda given: seen.append(given[New])))
    CliRunner().invoke(new, [])
    CliRunner().invoke(new, ["--top-n", "0", "--mode", "slow", "--no-cache", "--log", "a"])
    assert seen == [{}, {"top_n": 0, "mode": "slow", "cache": False, "log": Path("a")}]
    page = CliRunner().invoke(new, ["--help"]).output
    assert "How many.  [default: 3]" in page
    assert "How. One of fast, slow." in page
    assert "--rare" not in page


def test_the_help_lists_every_kind(capsys):
    page = command(capsys, "rank", "--help").out
    kinds = (*JUDGE_KINDS.values(), *TARGET_KINDS.values())
    assert not [kind.usage for kind in kinds if kind.usage not in page]
