"""A run that began in Python repeats from the config that it saved."""

from pathlib import Path

import pytest

import pipelines
from data_schemas import BacktestSettings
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


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_votes_in_memory_are_saved_beside_the_config(again, library):
    table = VOTES.tail(150) if library == "polars" else VOTES.tail(150).to_pandas()
    votes = [saved(VOTES.head(50), "first.parquet"), table]
    first = ranked(votes)
    assert again("run/rank.toml").json["models"] == first["models"]
    tested = pipelines.backtest(votes, BacktestSettings(judge="length", min_votes=10), "run")
    assert again("run/backtest.toml").json["models"] == tested.model_dump(mode="json")["models"]


@pytest.mark.parametrize("kind", ["lazy", "mixed", "huge"])
def test_a_table_that_was_not_saved_is_explained(again, kind):
    extra = [1, "a"] * 100 if kind == "mixed" else [2**70] * 200
    ranked(VOTES.lazy() if kind == "lazy" else VOTES.to_pandas().assign(extra=extra))
    pipelines.train(VOTES, "rm")
    assert not list(Path().glob("*/*-table-*"))
    for config in ("run/rank.toml", "rm/train.toml"):
        assert "given in Python, and was not saved" in again(config).error


def test_a_saved_table_that_is_read_again_is_not_overwritten():
    ranked(VOTES.head(150))
    before = (file := Path("run/rank-table-1.parquet")).read_bytes()
    ranked([VOTES.tail(50), file])
    assert file.read_bytes() == before
