import json

import numpy as np
import polars as pl
import pytest

import pipelines
from autoeval.boards.published import Link
from autoeval.data.readers import read_board
from data_schemas.board import PublishedBoard
from tests.support.command_line import command
from tests.support.ranking import row
from tests.support.table_files import write
from tests.support.text_arenas import points, saved, strengths


def published(strength):
    return 1400 + 0.8 * (points(strength) - 1000)


@pytest.fixture
def board(tmp_path):
    """On another scale, off by 20 either way, with one name in capitals and one changed."""
    scores = {
        name: published(s) + 20 * (-1) ** at for at, (name, s) in enumerate(strengths().items())
    }
    scores |= {"M1": scores.pop("m1"), "zero": scores.pop("m0"), "unvoted": published(0.41)}
    scores = {name: score for name, score in scores.items() if name not in ("m0", "m1")}
    categories = {"full": scores, "math": {name: score + 500 for name, score in scores.items()}}
    content = {k: {name: {"rating": s} for name, s in v.items()} for k, v in categories.items()}
    (tmp_path / "board.json").write_text(json.dumps(content))
    write(tmp_path / "board.csv", [{"Model": name, "Score": s} for name, s in scores.items()])
    return tmp_path / "board.json"


def test_a_target_lands_on_the_published_scale_with_the_links_error(rank, recorded, board):
    target = (*recorded("new", 0.4), "--samples", 2000)
    own, linked = rank(*target).json, rank(*target, "--board", board).json
    new = row(linked)
    assert new["low"] < published(0.4) < new["high"]
    assert new["arena"]["score"] == pytest.approx(new["score"], abs=10)
    own_reach = linked["link"]["slope"] * (row(own)["high"] - row(own)["score"])
    assert new["high"] - new["score"] > max(1.5 * own_reach, linked["link"]["half_width"])
    assert (linked["link"]["unmatched"], len(linked["link"]["shared"])) == (["m0"], 7)
    assert "unvoted" in [other["model"] for other in linked["targets"][0]["neighbours"]]
    assert row(linked, "m1")["published"] == pytest.approx(published(strengths()["m1"]) - 20)

    as_csv = rank(*target, "--board", board.with_suffix(".csv")).json
    assert as_csv["models"] == linked["models"]
    math = rank(*target, "--board", board, "--board-category", "math").json
    assert row(math)["score"] == pytest.approx(new["score"] + 500)
    assert rank(*target, "--board", board, "--alias", "m0=zero").json["link"]["unmatched"] == []


def test_gaps_are_linked_too(rank, recorded, board):
    result = rank(*recorded("new", 0.4), *recorded("old", -0.4), "--board", board).json
    (gap,) = result["shortlist"]["gaps"]
    assert gap["gap"] == pytest.approx(row(result)["score"] - row(result, "old")["score"])
    assert gap["low"] < published(0.4) - published(-0.4) < gap["high"]


def test_few_shared_models_give_a_shift_and_no_slope(length_votes, tmp_path):
    rows = [{"model": f"m{at}", "score": score} for at, score in enumerate([1200, 1260, 1290])]
    board = PublishedBoard(file=str(write(tmp_path / "board.csv", rows)))
    result = pipelines.leaderboard([saved(length_votes, tmp_path / "votes.parquet")], board=board)
    assert result.link.slope == 1
    assert any("differ by a shift" in text for text in result.warnings)
    far, near = (next(one for one in result.models if one.model == name) for name in ("m7", "m1"))
    assert far.high - far.low > 2 * (near.high - near.low)
    assert np.mean([one.score for one in result.models if one.published]) == pytest.approx(1250)


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (None, ["--board-category", "maths"], "full, math"),
        (None, ["--alias", "m0=nought"], "'nought'"),
        (None, ["--anchor", "m3=1"], "each set the scale"),
        ([{"model": "m0", "score": 1}], [], "--alias OURS=THEIRS"),
        ([{"model": "m0", "score": "1,234"}, {"model": "m1", "score": "7.5"}], [], "1,234"),
        ([{"model": "m0", "score": 1}, {"model": "m0", "score": 2}], [], "two scores"),
        ([{"model": "m0", "points": 1}], [], "no column score"),
    ],
)
def test_a_bad_board_gets_one_clear_error(
    length_votes, board, tmp_path, capsys, rows, options, cause
):
    board = write(tmp_path / "bad.csv", rows) if rows else board
    votes = saved(length_votes.select(pl.col("^model_.$", "winner")), tmp_path / "votes.parquet")
    assert cause in command(capsys, "leaderboard", votes, "--board", board, *options).error


def test_linking_real_votes_to_arenas_board_with_each_shared_model_held_out(data, tmp_path):
    human = pipelines.leaderboard([data / "votes/arena2025-votes.parquet"])
    scores = read_board(data / "votes/official-board-2025-12-11.json")
    errors, held = [], []
    for own in (own for own in human.models if own.model in scores):
        others = [{"model": name, "score": s} for name, s in scores.items() if name != own.model]
        board = PublishedBoard(file=str(write(tmp_path / "board.csv", others)))
        linked = Link.between(human, board).row(own)
        errors.append(abs(linked.score - scores[own.model]))
        held.append(linked.low <= scores[own.model] <= linked.high)
    print(f"{len(errors)} models: error {np.mean(errors):.1f}, coverage {np.mean(held):.0%}")
    assert len(errors) == 44
    assert np.mean(errors) <= 11.5
    assert np.mean(held) >= 0.9


def test_a_boards_thousands_may_have_a_comma(tmp_path):
    rows = [{"model": "m0", "score": "1,010"}, {"model": "m1", "score": "826"}]
    assert read_board(write(tmp_path / "board.csv", rows)) == {"m0": 1010, "m1": 826}


def test_a_boards_totals_and_fences_are_no_models(tmp_path):
    (path := tmp_path / "board.csv").write_text("```\nmodel,score\na,900\nb,1100\nMean,1000\n```\n")
    assert read_board(path) == {"a": 900, "b": 1100}
