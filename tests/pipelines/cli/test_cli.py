import json
import os
import subprocess
import sys

import pytest

from autoeval import VERSION
from tests.support.command_line import command
from tests.support.table_files import battle, vote, write

VOTES = [vote("model_a"), vote("model_b"), vote("tie"), vote("model_a")]


@pytest.mark.parametrize("verb", ["leaderboard", "train", "backtest", "rank"])
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([battle(), battle(winner="left-ish")], "left-ish"),
        ([{key: value for key, value in battle().items() if key != "winner"}], "winner"),
        ([], "empty"),
    ],
)
def test_a_bad_file_gets_one_clear_error(tmp_path, capsys, verb, rows, cause):
    path = write(tmp_path / "votes.jsonl", rows)
    target = write(tmp_path / "new.jsonl", [{"prompt": "Hi", "response": "Hey"}])
    options = [] if verb == "leaderboard" else ["--out", tmp_path / "out"]
    options += ["--target", f"file:{target}"] if verb == "rank" else []
    error = command(capsys, verb, path, *options).error
    assert cause in error
    assert "votes.jsonl" in error


def test_names_stay_text_on_the_terminal(tmp_path, capsys):
    rows = [row | {"model_a": "[bold]a\x1b[2J:smile:"} for row in VOTES]
    out = command(capsys, "leaderboard", write(tmp_path / "votes.jsonl", rows)).out
    assert r"[bold]a\x1b[2J:smile:" in out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--anchor", "ada"], "MODEL=SCORE"),
        (["--anchor", "adda=1"], "'ada'"),
        (["--ci", "jackknife"], "'sandwich' or 'bootstrap'"),
        (["--style-features", "colour"], "colour"),
        (["--style-control"], "needs the responses' text"),
    ],
)
def test_a_bad_board_option_gets_one_clear_error(tmp_path, capsys, options, cause):
    assert cause in command(capsys, "leaderboard", write(tmp_path / "v.csv", VOTES), *options).error


def output_and_imports(*arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pipelines", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    return run.stdout, {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}


@pytest.mark.parametrize(
    ("verb", "in_order"),
    [([], ["Commands:", "rank", "demo"]), (["rank"], ["Spending:", "--max-cost", "Board:"])],
)
def test_help_loads_no_numerical_library(verb, in_order):
    out, imported = output_and_imports(*verb, "--help")
    assert "typer" in imported
    assert not imported & {"polars", "numpy", "scipy", "torch", "matplotlib", "rich", "ray"}
    assert sorted(in_order, key=out.index) == in_order


def test_it_tells_its_version(capsys):
    assert command(capsys, "--version").out == f"autoeval {VERSION}\n"


def test_a_leaderboard_loads_no_heavy_library(tmp_path):
    out, imported = output_and_imports("leaderboard", write(tmp_path / "votes.csv", VOTES))
    assert "polars" in imported
    assert not imported & {"torch", "transformers", "openai"}
    assert "1044.4" in out  # ada won 2.5 of 4: 1000 + 200 log10(2.5 / 1.5)


def test_json_stays_json_where_the_terminal_has_only_ascii(tmp_path):
    votes = write(tmp_path / "votes.jsonl", [one | {"model_a": "modèle"} for one in VOTES])
    printed = subprocess.check_output(
        [sys.executable, "-m", "pipelines", "leaderboard", votes, "--json"],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert "modèle" in [one["model"] for one in json.loads(printed)["models"]]
