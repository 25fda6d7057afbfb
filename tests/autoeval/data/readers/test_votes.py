"""Winners, names, counts, times and kept columns."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from autoeval.data.readers import load_votes, read_release_dates, read_verdicts
from data_schemas.tables import DETAILS, TEXT, VOTES
from tests.support.table_files import battle, read_battles, refusal, vote, write

TYPED_AND_NOT = ["parquet", "csv", "jsonl"]


@pytest.fixture(params=TYPED_AND_NOT)
def save(request, tmp_path):
    return lambda rows: [write(tmp_path / f"votes.{request.param}", rows)]


def test_every_spelling_of_a_winner(save):
    spellings = {
        ("a", 1.0): ["model_a", "A", "left", " Model A "],
        ("b", 0.0): ["model_b", "b", "RIGHT"],
        ("tie", 0.5): ["tie", "Tie", "tie (inconsistent)", "both_good"],
        ("both_bad", 0.5): ["both_bad", "both bad", "tie (bothbad)"],
    }
    table = read_battles(save([vote(word) for words in spellings.values() for word in words]))
    assert table.schema == VOTES
    assert table.select("outcome", "p_a").rows() == [
        meaning for meaning, words in spellings.items() for _ in words
    ]


@pytest.mark.parametrize(
    ("winner", "shown"), [("model_c", "'model_c'"), (None, "empty"), ("1", "'1'"), ("NA", "'NA'")]
)
def test_an_unknown_winner_is_named_with_its_file_and_row(save, winner, shown):
    files = save([vote(), vote(), vote(winner)])
    said = refusal(read_battles, files)
    assert said.startswith(f"{files[0]}, row 3")
    assert f"winner is {shown}" in said


def test_soft_votes_are_a_fact_about_the_file_and_not_a_chunk(save):
    files = save([battle(winner=p) for p in (1.0, 0.0, 1.0, 0.25)])
    table = pl.concat(load_votes(files).text_chunks(rows=1))
    assert table.select("outcome", "p_a").rows() == [("soft", p) for p in (1, 0, 1, 0.25)]


@pytest.mark.parametrize(
    ("winners", "cause"),
    [
        ([0, 1, 1], "--outcome 1=a"),
        ([0, 1, 2], "(0, 1, 2)"),
        ([0.5, -0.1], "row 2"),
        ([0.5, float("nan")], "row 2"),
        ([0.5, None], "row 2"),
        (["0.5", "tie", "0.2"], "row 2"),
        ([True, False], "row 1"),
    ],
)
def test_numbers_that_are_not_soft_votes(save, winners, cause):
    assert cause in refusal(read_battles, save([vote(winner) for winner in winners]))


def test_one_hot_winners_must_choose_one(save):
    def row(a, b, tie):
        flags = {"winner_model_a": a, "winner_model_b": b, "winner_tie": tie}
        return {"model_a": "ada", "model_b": "bo"} | flags

    good = [row(1, 0, 0), row(0, 1, 0), row(0, 0, 1)]
    assert read_battles(save(good))["outcome"].to_list() == ["a", "b", "tie"]
    for bad in (row(0, 0, 0), row(1, 1, 0), row(2, -1, 0), row(1, 0, None)):
        assert "row 4" in refusal(read_battles, save([*good, bad]))


def test_a_count_of_zero_drops_the_row(save):
    table = read_battles(save([vote(count=3.0), vote("b", count=0.0), vote("tie", count=1.0)]))
    assert table.select("outcome", "count").rows() == [("a", 3), ("tie", 1)]
    assert "no votes" in refusal(read_battles, save([vote(count=0)]))


@pytest.mark.parametrize("count", [-1, 1.5, None, "1,000", "1.000", "many", 1e30])
def test_a_count_must_be_a_whole_number(save, count):
    assert "row 1" in refusal(read_battles, save([vote(count=count)]))


@pytest.mark.parametrize("count", ["100000", "100000.0", "1e+05", "100\xa0000"])
def test_a_count_as_programs_write_it(save, count):
    assert read_battles(save([vote(count=count)]))["count"].to_list() == [100_000]


def test_names_stay_text(save):
    pairs = [("007", "NA"), ("1.10", "null"), ("ada", "ada")]
    table = read_battles(save([vote(model_a=f" {a}", model_b=b) for a, b in pairs]))
    assert table.select("model_a", "model_b").rows() == pairs


@pytest.mark.parametrize("name", [None, "", "  "])
def test_a_model_needs_a_name(save, name):
    said = refusal(read_battles, save([vote(), vote(model_b=name)]))
    assert "row 2" in said
    assert "model_b is" in said


def test_only_training_can_do_without_names(save):
    files = save([{"winner": "a", "question": "Why?"}])
    assert "no column model_a. Its columns are 'winner', 'question'" in refusal(read_battles, files)
    table = read_battles(files, names=False)
    assert table.schema == VOTES
    assert table.select("model_a", "model_b").rows() == [(None, None)]


@pytest.mark.parametrize(
    "time",
    [
        "2025-05-29T14:48:41.5",
        "2025-05-29 14:48:41.500000",
        "2025-05-29T14:48:41.5Z",
        "2025-05-29T16:48:41.5+02:00",
        "2025/05/29 14:48:41.5 UTC",
        1748530121.5,
        1748530121500,
    ],
)
def test_times_are_utc(save, time):
    table = read_battles(save([vote(tstamp=time), vote(tstamp=None)]))
    assert table["time"].dtype == DETAILS["time"]
    assert table["time"].to_list() == [datetime(2025, 5, 29, 14, 48, 41, 500_000), None]


@pytest.mark.parametrize(
    "time",
    [date(2025, 5, 29), datetime(2025, 5, 29), datetime(2025, 5, 29, 2, tzinfo=ZoneInfo("CET"))],
)
def test_parquet_s_own_times(tmp_path, time):
    table = read_battles([write(tmp_path / "votes.parquet", [vote(date=time)])])
    assert table["time"].to_list() == [datetime(2025, 5, 29)]


@pytest.mark.parametrize("time", ["25-05-29", "2024-02-30", 45800, 3.2, "soon", "14:48"])
def test_a_time_is_never_guessed(save, time):
    assert "Expected a time" in refusal(read_battles, save([vote(time=time)]))


def test_only_a_column_of_that_name_is_the_prompt_id(save):
    assert "prompt_id" not in read_battles(save([vote(id=1, question_id=81)]))
    for written, read in ((81, "81"), (81.0, "81"), ("081", "081")):
        assert read_battles(save([vote(prompt_id=written)]))["prompt_id"].item() == read


def test_a_source_lacks_what_another_has(tmp_path):
    files = [
        write(tmp_path / "old.csv", [vote(language="en")]),
        write(tmp_path / "new.parquet", [battle(prompt_id="p1")]),
    ]
    table = read_battles(files)
    assert table.schema == {**VOTES, "prompt_id": pl.String, "language": pl.String, **TEXT}
    assert table.select("language", "prompt_id", "turns").rows() == [
        ("en", None, None),
        (None, "p1", 1),
    ]
    assert "conversation_a" not in read_battles(files, text=False)
    assert "old.csv has no text" in refusal(load_votes(files).text_chunks)


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_kept_columns_are_unchanged(tmp_path, kind):
    tags = [None, {"math": {"score": 3}}]
    files = [write(tmp_path / f"votes.{kind}", [vote("Left", tag=tag) for tag in tags])]
    table = read_battles(files, keep=["tag", "winner"])
    assert table["raw.tag"].to_list() == tags
    assert table["raw.winner"].to_list() == ["Left", "Left"]
    said = refusal(read_battles, files, keep=["gpt4"])
    assert "no column gpt4" in said
    assert "'tag'" in said


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["model_a", None, "B", "tie (bothbad)"], [1, None, 0, 0.5]),
        ([1, 0, None], [1, 0, None]),
        ([None, "0.25", "1"], [None, 0.25, 1]),
        ([None, None], [None, None]),
    ],
)
def test_verdicts(verdicts, expected):
    read = read_verdicts(pl.Series("raw.gpt4", verdicts))
    assert read.dtype == pl.Float64
    assert read.to_list() == expected


@pytest.mark.parametrize("verdicts", [["a", "error"], [0.5, 1.5], [0.5, float("nan")]])
def test_an_unknown_verdict(verdicts):
    assert "row 2: gpt4 is" in refusal(read_verdicts, pl.Series("raw.gpt4", verdicts))


def test_release_dates(save):
    first = {"model": "007", "released": "2024-03-01"}
    assert read_release_dates(*save([first, first])) == {"007": datetime(2024, 3, 1)}
    for released in ("2024-03-02", None):
        assert "row 2" in refusal(
            read_release_dates, *save([first, first | {"released": released}])
        )


def test_real_votes(data):
    votes = data / "votes"
    assert read_battles([votes / "arena2024-counts.parquet"])["count"].sum() == 1_670_250
    assert read_battles([votes / "arena2025-votes.parquet"]).height == 135_634
    judged = read_battles([votes / "arena2025-skywork.parquet"], keep=["skywork"])
    accuracy = (read_verdicts(judged["raw.skywork"]) == judged["p_a"]).mean()
    assert accuracy == pytest.approx(0.618, abs=0.0005)
    assert read_release_dates(votes / "first-listed.csv")["alpaca-13b"] == datetime(2023, 5, 8)


def test_a_lean_table_has_the_same_votes_and_the_same_checks(save):
    details = {"prompt_id": "7.0", "tstamp": "2025-05-29", "language": "en", "visit_id": "v"}
    files = save([vote(**details), vote("tie", **details) | {"model_a": " ada "}])
    lean = read_battles(files, lean=True)
    assert lean.columns == [*VOTES, "prompt_id"]
    assert lean.rows() == read_battles(files).select(lean.columns).rows()
    for column, value in (("tstamp", "noon"), ("model_b", " "), ("winner", "")):
        files = save([vote(**details), vote(**details) | {column: value}])
        assert "row 2" in refusal(read_battles, files, lean=True)
        assert refusal(read_battles, files, lean=True) == refusal(read_battles, files)


def test_a_lean_table_checks_the_labels_that_it_drops(tmp_path):
    files = [write(tmp_path / "votes.parquet", [vote(language=["en", "de"])])]
    assert "row 1: language is" in refusal(read_battles, files, lean=True)
