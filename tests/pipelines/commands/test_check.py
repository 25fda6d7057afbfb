"""`check`, bad rows, and the reading options of the other commands."""

import polars as pl
import pytest

import pipelines
from data_schemas.backtest import BacktestSettings
from data_schemas.reading import ReadSettings
from pipelines.run.inputs import Inputs
from tests.support.command_line import command
from tests.support.table_files import battle, vote, write
from tests.support.text_arenas import battles, by_words

MESSY = """Votes of May
model_a,model_b,winner,date,id
x,y,A,2025-05-01,1
x,y,left,2025-05-01,1
y,x,maybe,2025-05-02,2

y,,tie,2025-05-03,3
y,x
y,x,A,2025-05-04,4
p,q,both bad,2025-05-31,5
"""


@pytest.fixture
def messy(tmp_path):
    (tmp_path / "votes.csv").write_text(MESSY)
    return tmp_path / "votes.csv"


def test_check_says_what_it_understood(capsys, messy):
    found = command(capsys, "check", messy, "--skip-bad-rows", "--json").json
    (file,) = found["files"]
    assert file["format"] == "CSV in utf-8 with commas, header on line 2"
    assert (file["layout"], found["rows"], file["bad_rows"]) == ("votes without text", 7, [3, 4, 5])
    assert [(row["row"], row["line"]) for row in file["reasons"]] == [(3, 5), (4, 7), (5, 8)]
    assert found["models"] == {"x": 3, "y": 3, "p": 1, "q": 1}
    assert (found["outcomes"], found["duplicates"]) == ({"a": 3, "both_bad": 1}, 1)
    assert (found["first_vote"][:10], found["last_vote"][:10]) == ("2025-05-01", "2025-05-31")
    assert sorted(found["groups"]) == [["p", "q"], ["x", "y"]]


def test_bad_rows_are_listed_and_fail_the_check(capsys, messy):
    status, out, err = command(capsys, "check", messy)
    assert status == 2
    assert "3 of 7 rows are bad" in err
    for text in ("3: 3, 4, 5", "row 3 (line 5): winner is 'maybe'", "2 groups never meet"):
        assert text in out


def test_a_file_with_no_good_row(capsys, tmp_path):
    path = write(tmp_path / "a.csv", [vote("?")])
    assert command(capsys, "check", path, "--skip-bad-rows").status == 2
    assert (
        "skipped 1 bad rows of 1" in command(capsys, "leaderboard", path, "--skip-bad-rows").error
    )


def test_check_of_answers_and_of_votes_without_names():
    rows = [{"model": "x", "prompt": "Hi", "response": text} for text in ("Yo", "Yo", "$ERROR$")]
    found = pipelines.check(pl.DataFrame(rows))
    assert (found.holds, found.models, found.duplicates) == ("answers", {"x": 3}, 1)
    assert found.outcomes == {"answered": 2, "failed": 1}
    found = pipelines.check(pl.DataFrame([battle()]).drop("model_a", "model_b"))
    assert (found.holds, found.models, found.prompts) == ("votes", {}, 1)
    assert "name no models" in found.warnings[0]
    assert pipelines.check(pl.DataFrame([vote()] * 2)).duplicates is None


@pytest.mark.parametrize("verb", ["leaderboard", "backtest", "rank", "pack", "bench", "train"])
def test_every_command_takes_a_mapping_and_counts_what_it_skips(capsys, tmp_path, recorded, verb):
    votes = battles(300)
    own = pl.concat([votes, votes.head(2).with_columns(winner=pl.lit("?"))]).rename({"winner": "y"})
    own.write_csv(tmp_path / "own.csv")
    (tmp_path / "map.toml").write_text('[columns]\nwinner = "y"')
    placing = ["--judge", "length", "--min-votes", 20]
    options = {
        "leaderboard": [],
        "bench": ["--judge", "length"],
        "train": [],
        "rank": [*placing, *recorded("new", 0.3, votes, by_words), "--samples", 20],
        "pack": [*placing, "--work", tmp_path / "work"],
    }.get(verb, placing)
    options += ["--out", tmp_path / "out"] * (verb != "leaderboard")
    run = verb, tmp_path / "own.csv", "--mapping", tmp_path / "map.toml", *options, "--json"
    assert "row 301" in command(capsys, *run).error
    finished = command(capsys, *run, "--skip-bad-rows")
    assert "skipped 2 bad rows of 302" in finished.err
    if verb == "train":
        assert finished.json["sources"][0]["skipped_rows"] == 2
    else:
        assert any("skipped 2 bad rows" in warning for warning in finished.json["warnings"])


def test_a_wrong_key_in_a_mapping(capsys, tmp_path, messy):
    for text, cause in (("[column]", "closest name is columns"), ('columns.winer = "y"', "winer")):
        (tmp_path / "map.toml").write_text(text)
        assert cause in command(capsys, "check", messy, "--mapping", tmp_path / "map.toml").error


def test_a_table_in_python_gives_the_result_of_its_file(tmp_path):
    votes, settings = battles(300), BacktestSettings(judge="length", min_votes=20)
    votes.write_parquet(tmp_path / "a.parquet")
    saved = pipelines.backtest(tmp_path / "a.parquet", settings)
    direct = pipelines.backtest(votes.to_pandas(), settings, tmp_path / "out")
    assert (direct.models, direct.votes) == (saved.models, ["<table 1>"])
    assert pipelines.leaderboard(votes) == pipelines.leaderboard([tmp_path / "a.parquet"])


def by_length(chats):
    return [len(chat[-1]["content"]) for chat in chats]


def test_score_keeps_a_skipped_row_s_place():
    rows = [{"prompt": prompt, "response": "x" * n} for n, prompt in enumerate(["", "a", "", "b"])]
    scored = pipelines.score(
        pl.DataFrame(rows), by_length, reading=ReadSettings(skip_bad_rows=True)
    )
    assert [row.reward for row in scored.rewards] == [None, 1, None, 3]


def test_a_renamed_model_is_no_stranger_to_its_judge(tmp_path):
    pipelines.train(votes := battles(200), tmp_path / "rm")
    settings = BacktestSettings(judge=str(tmp_path / "rm"), reading={"aliases": {"m0": "zero"}})
    seen = Inputs.read(votes, settings).named_judge.training_data.models
    assert ("zero" in seen, "m0" in seen) == (True, False)


def test_a_target_that_answers_few_of_the_prompts_is_warned_of(rank, recorded):
    votes = battles(600)
    for answered, warned in ((votes.head(60), True), (votes, False)):
        target = recorded("new", 0.3, answered, by_words)
        warnings = rank(*target, "--samples", 20, "--min-votes", 50, votes=votes).json["warnings"]
        assert any("small part of the prompts" in text for text in warnings) == warned
