import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import pipelines
from autoeval.boards.board import fit_board, leaderboard, needs_text, rank_spread, to_votes
from autoeval.data.conversations import exchange, text_columns
from autoeval.data.readers.formats import ParquetTable
from autoeval.errors import InputError
from data_schemas.board import Anchor, Leaderboard, RatingSettings
from data_schemas.tables import VOTES
from tests.support.rating_arenas import half_widths, table
from tests.support.table_files import battle, read_battles, write

DEFAULT = RatingSettings()
P_A = {"a": 1.0, "b": 0.0, "tie": 0.5, "both_bad": 0.5}
ROWS = [
    ("x", "y", "a", 60),
    ("x", "y", "b", 30),
    ("y", "x", "tie", 20),
    ("y", "z", "a", 50),
    ("z", "y", "a", 25),
    ("z", "x", "both_bad", 10),
]


def battles_of(*rows):
    rows = [(a, b, outcome, P_A[outcome], count) for a, b, outcome, count in rows]
    return pl.DataFrame(rows, schema=VOTES, orient="row")


def test_a_board_lists_the_best_first_and_counts_each_outcome():
    board = leaderboard(battles_of(*ROWS), DEFAULT)
    assert [(row.model, row.rank, row.votes) for row in board.models] == [
        ("x", 1, 120),
        ("y", 2, 185),
        ("z", 3, 85),
    ]
    assert board.outcomes == {"a": 135, "b": 30, "tie": 20, "both_bad": 10}
    assert board.warnings == []


def test_what_is_left_out_is_counted():
    battles = battles_of(*ROWS, ("x", "x", "a", 7), ("only-tied", "x", "tie", 1))
    board = leaderboard(battles, RatingSettings(ties="drop"))
    x, y, z = board.models
    assert [x.score - y.score, y.score - z.score] == pytest.approx([400 * np.log10(2)] * 2)
    endings = [warning.rsplit(": ")[-1] for warning in board.warnings]
    assert endings == ["7.", "31.", "only-tied."]


def test_open_bounds_are_named_and_survive_json():
    extra = [("top", "x", "a", 40), ("last", "z", "b", 3), ("p", "q", "tie", 9)]
    board = leaderboard(battles_of(*ROWS, *extra), DEFAULT)
    rows = {row.model: row for row in board.models}
    assert (rows["top"].high, rows["last"].low, rows["p"].low, rows["q"].high) == (None,) * 4
    assert rows["top"].low > rows["x"].high
    assert rows["top"].note.startswith("Undefeated")
    assert rows["last"].note.startswith("Winless")
    assert (rows["p"].best_rank, rows["p"].worst_rank) == (1, 7)
    for names, warning in zip(["top", "last", "p, q"], board.warnings, strict=True):
        assert f": {names}." in warning
    assert Leaderboard.model_validate_json(board.model_dump_json()) == board


def test_rank_spread():
    scores = np.array([1000.0, 1100, 1010, 1000, 900])
    low = np.array([990, 1050, 1005, 997, -np.inf])
    high = np.array([1010, np.inf, 1015, 1003, 995])
    rank, best, worst = rank_spread(scores, low, high)
    assert rank.tolist() == [3, 1, 2, 3, 5]
    assert best.tolist() == [2, 1, 2, 3, 4]
    assert worst.tolist() == [5, 1, 3, 4, 5]


def test_clusters_follow_the_settings():
    battles = battles_of(*ROWS).with_columns(
        prompt_id=pl.Series(["q", "p", None, "q", None, "p"]), prompt_key=pl.Series([*"aabbcc"])
    )
    assert to_votes(battles, RatingSettings(ci="bootstrap")).cluster.tolist() == [
        1,
        0,
        -1,
        1,
        -1,
        0,
    ]
    q, p, *rest = to_votes(battles, DEFAULT).cluster.tolist()
    assert ({p, q}, rest) == ({0, 1}, [-1, q, -1, p])
    by_text = to_votes(battles, RatingSettings(cluster="prompt")).cluster
    assert sorted(by_text[::2]) == [0, 1, 2]
    assert by_text[::2].tolist() == by_text[1::2].tolist()
    assert to_votes(battles, RatingSettings(cluster="none")).cluster is None
    assert to_votes(battles, RatingSettings(arena_exact=True)).cluster is None
    assert to_votes(battles.drop("prompt_id"), DEFAULT).cluster.tolist() == by_text.tolist()


@pytest.fixture
def file_with_text(tmp_path):
    details = {"tstamp": 1.7e9, "language": "en", "evaluation_session_id": "v"}
    rows = [battle(winner=winner, **details) for winner in ("model_a", "model_b", "tie (bothbad)")]
    return write(tmp_path / "votes.parquet", rows)


def test_a_leaderboard_of_votes_without_responses_reads_few_columns(file_with_text, monkeypatch):
    bare = file_with_text.with_name("bare.parquet")
    pl.read_parquet(file_with_text).drop("response_a", "response_b").write_parquet(bare)
    read, chunks = set(), ParquetTable.unchecked_chunks
    monkeypatch.setattr(
        ParquetTable,
        "unchecked_chunks",
        lambda table, columns, rows: read.update(columns) or chunks(table, columns, rows),
    )
    pipelines.leaderboard([bare], RatingSettings(cluster="none"))
    assert read == {"model_a", "model_b", "winner", "tstamp"}
    pipelines.leaderboard([bare])
    assert read == {"model_a", "model_b", "winner", "tstamp", "prompt"}
    pipelines.leaderboard([file_with_text])
    assert read >= {"prompt", "response_a", "response_b"}


def test_a_plain_leaderboard_imports_nothing_slow(file_with_text):
    slow = {"torch", "transformers", "huggingface_hub", "scipy.optimize", "scipy.stats", "jinja2"}
    script = (
        "import atexit, sys; from pipelines.cli import main; "
        f"atexit.register(lambda: print({slow} & set(sys.modules))); main()"
    )
    command = [sys.executable, "-c", script, "leaderboard", file_with_text]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "ada" in printed
    assert printed.splitlines()[-1] == "set()"


def test_row_order_does_not_change_a_clustered_bootstrap():
    battles = battles_of(*ROWS).with_columns(prompt_id=pl.Series([*"qprqrp"]))
    settings = RatingSettings(ci="bootstrap")
    expected = table(fit_board(battles, settings))
    assert table(fit_board(battles.reverse(), settings)) == pytest.approx(expected)


def test_text_is_needed_only_for_style_and_prompt_clusters():
    assert not needs_text(RatingSettings(reweight=True, ci="bootstrap"))
    assert needs_text(RatingSettings(style_control=True))
    assert needs_text(RatingSettings(cluster="prompt"))


def test_style_that_cannot_be_measured_is_named():
    sides = [[exchange("q", "word " * n) for n in lengths] for lengths in (range(1, 7), [3] * 6)]
    battles = pl.concat([battles_of(*ROWS).hstack(text_columns(*s)) for s in (sides, sides[::-1])])
    board = leaderboard(battles, RatingSettings(style_control=True))
    assert list(board.style_coefficients) == ["length"]
    assert "not controlled for: bold, headers, lists." in board.warnings[-1]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], {}, "None of the 0 rows"),
        ([("x", "x", "a", 1)], {}, "two different models"),
        ([("x", "y", "tie", 1)], {"ties": "drop"}, "ties dropped"),
        ([("x", None, "a", 1)], {}, "model_b is empty in 1 of 1"),
        (ROWS, {"cluster": "prompt"}, "prompt_id"),
        (ROWS, {"style_control": True}, "text"),
    ],
)
def test_unusable_votes_are_an_error(rows, options, message):
    with pytest.raises(InputError, match=message):
        leaderboard(battles_of(*rows), RatingSettings(**options))


@pytest.fixture(scope="module")
def arena2025(data):
    return read_battles([data / "votes/arena2025-votes.parquet"], text=False)


def arena_rank(data, suffix=""):
    expected = pl.read_csv(data / f"expected/arena2025-arena-rank{suffix}.csv").sort("model")
    return tuple(expected["model"]), expected.select("score", "low", "high").to_numpy().T


@pytest.mark.parametrize("reweight", [False, True])
def test_arena_exact_equals_arena_rank(data, arena2025, reweight):
    models, expected = arena_rank(data, "-reweighted" if reweight else "")
    ratings = fit_board(arena2025, RatingSettings(arena_exact=True, reweight=reweight))
    assert ratings.models == models
    assert table(ratings) == pytest.approx(expected, abs=0.01)


def test_the_default_differs_from_arena_rank_only_for_a_model_with_two_ties(data, arena2025):
    _, (scores, low, high) = arena_rank(data)
    ratings = fit_board(arena2025, DEFAULT)
    two_ties = "qwen3-coder-480b-a35b-instruct"
    is_thin = np.array(ratings.models) == two_ties
    assert ratings.scores == pytest.approx(scores, abs=0.01)
    assert half_widths(ratings)[~is_thin] == pytest.approx((high - low)[~is_thin] / 2, rel=0.025)
    assert half_widths(ratings)[is_thin] > 300

    warning = leaderboard(arena2025, RatingSettings(arena_exact=True)).warnings[-1]
    assert f"falsely tight interval for: {two_ties}." in warning


def test_counted_votes_give_arenas_published_board(data):
    battles = read_battles([data / "votes/arena2024-counts.parquet"], text=False)
    anchor = Anchor(model="mixtral-8x7b-instruct-v0.1", score=1114)
    published = dict(pl.read_csv(data / "votes/arena2024-published-board.csv").iter_rows())
    rows = leaderboard(battles, RatingSettings(anchor=anchor)).models
    gaps = [abs(row.score - published[row.model]) for row in rows if row.model in published]
    assert len(gaps) > 120
    assert np.median(gaps) < 0.1


def test_thirteen_prompts_widen_the_intervals_and_say_so(data):
    votes = [data / "text/llmfao-battles.parquet"]
    board, plain = (
        pipelines.leaderboard(votes, RatingSettings(cluster=c)) for c in ("auto", "none")
    )
    widths = [np.median([(row.high - row.low) / 2 for row in one.models]) for one in (board, plain)]
    assert widths == pytest.approx([83, 40], abs=2)
    assert "independent prompts" in board.warnings[0]
    assert fit_board(read_battles(votes), RatingSettings()).effective_votes.max() <= 13


def test_people_prefer_longer_answers_and_arenas_penalty_hides_it(data):
    battles = read_battles([data / "text/arena2023-battles.parquet"])
    ours, arenas = (
        leaderboard(battles, RatingSettings(style_control=True, arena_exact=exact))
        for exact in (False, True)
    )
    assert ours.style_coefficients["length"] > 0.25
    assert 0 < arenas.style_coefficients["length"] < 0.1


@pytest.mark.parametrize("extra", [("a", "b"), ("rare", "a"), ("alone", "alone")])
@pytest.mark.parametrize("at", [0, 1])
def test_a_name_is_numbered_whether_or_not_a_sample_has_it(monkeypatch, extra, at):
    monkeypatch.setattr("autoeval.boards.board._SAMPLE", 20)
    seats = [("c", "a"), ("b", "c"), ("a", "b")] * 33
    seats[at] = seats[at + 4] = extra
    table = pl.DataFrame(seats, ["model_a", "model_b"], orient="row").with_columns(p_a=0.5, count=1)
    votes = to_votes(table, RatingSettings())
    kept = [(a, b) for a, b in seats if a != b]
    assert votes.models == tuple(sorted({name for pair in kept for name in pair}))
    assert [
        (votes.models[a], votes.models[b]) for a, b in zip(votes.a, votes.b, strict=True)
    ] == kept
