"""A run that began in Python repeats from the config that it saved."""

from pathlib import Path

import pytest

import pipelines
from data_schemas.placement import RankSettings
from tests.support.command_line import command
from tests.support.text_arenas import answers, battles, saved, strengths

VOTES = battles(200, models=strengths(3))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    answers(VOTES, 0.5).write_csv("new.csv")


def ranked(votes, judge="length"):
    settings = RankSettings(targets=[{"model": "file:new.csv"}], judge=judge, samples=30)
    return pipelines.rank(votes, settings, "run").model_dump(mode="json")


@pytest.fixture
def again(capsys):
    return lambda config: command(
        capsys, Path(config).stem, "--config", config, "--out", "again", "--json"
    )


@pytest.mark.parametrize(("folder", "recorded"), [("rm", "rm"), ("length", "./length")])
def test_a_judge_given_as_a_path_is_saved_as_that_path(again, folder, recorded):
    pipelines.train(VOTES, folder)
    first = ranked(saved(VOTES, "votes.parquet"), Path(folder))
    assert first["settings"]["judge"] == recorded
    assert again("run/rank.toml").json["models"] == first["models"]
