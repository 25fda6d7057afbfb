"""`next`: which pairs to show voters, and how many votes a new row needs."""

import json

import numpy as np
import polars as pl
import pytest

import pipelines
from autoeval.rating.design import model_weights
from benchmarks.pairing import Shape, SimulatedArena, by_models, by_pairs
from data_schemas import NextSettings
from tests.support.command_line import command
from tests.support.text_arenas import battles, by_length, reseated, saved, strengths


@pytest.fixture
def plan(capsys, tmp_path, many_votes):
    def plan(*options, votes=many_votes):
        return command(capsys, "next", saved(votes, tmp_path / "arena.parquet"), *options)

    return plan


def model(result, name):
    return next(one for one in result["models"] if one["model"] == name)


def test_new_rows_settle_on_fewer_votes_and_as_forecast():
    arena = SimulatedArena(Shape(8, 1000, 2, estimated=True), seed=0)
    forecast, (planned, votes) = arena.plan(arena.votes), arena.settle(by_pairs)
    assert planned < 0.7 * arena.settle(None)[0]
    assert forecast.battles_to_settle == pytest.approx(planned, rel=0.25)
    needed = {one.model: one.votes_to_settle for one in forecast.models if one.new}
    assert needed == pytest.approx(votes, rel=0.25)


def test_a_notebook_shows_the_plan(many_votes):
    shown = pipelines.next(many_votes, NextSettings(new=["<fresh>"], battles=7))._repr_html_()
    assert "The next 7 battles" in shown
    assert "&lt;fresh&gt;" in shown


def test_weights_of_models_show_each_as_often_as_those_of_pairs():
    arena = SimulatedArena(Shape(6, 1000, 1, estimated=True), seed=0)
    planned, place = arena.plan(arena.votes), {name: at for at, name in enumerate(arena.names)}
    pairs, models = (draw(planned, place) for draw in (by_pairs, by_models))
    assert (models + models.T).sum(axis=0) == pytest.approx((pairs + pairs.T).sum(axis=0), abs=1e-4)
    assert model_weights(1 - np.eye(2)).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_the_battles_add_up_and_every_pair_has_a_weight(plan, size):
    pairs = plan("--new", "fresh", "--battles", size, "--json").json["pairs"]
    assert (len(pairs), sum(pair["battles"] for pair in pairs)) == (36, size)
    assert sum(pair["weight"] for pair in pairs) == pytest.approx(1)
    assert all(abs(p["battles"] - size * p["weight"]) < 1 and p["weight"] > 0 for p in pairs)


@pytest.mark.parametrize(("strength", "rivals"), [(0.9, {"m6", "m7"}), (-0.9, {"m0", "m1"})])
def test_an_autoeval_row_meets_its_neighbours(plan, rank, recorded, tmp_path, strength, rivals):
    assert rank(*recorded("new", strength), "--anchor", "m0=0").status == 0
    result = plan("--ranking", tmp_path / "run", "--battles", 300, "--json").json
    assert (result["models"][0]["model"], result["models"][0]["new"]) == ("new", True)
    assert result["models"][0]["share"] > 0.8
    assert {result["pairs"][0][seat] for seat in ("model_a", "model_b")} - {"new"} < rivals


def test_a_model_with_few_votes_is_new_and_needs_fewer_as_they_come(plan, many_votes):
    late = battles(1500, 1, {**strengths(), "late": 0.2}, by_length)
    late = late.filter(pl.any_horizontal(pl.col("model_a", "model_b") == "late"))
    early, later = (
        plan("--json", votes=pl.concat([many_votes, late.head(size)])).json for size in (3, 300)
    )
    assert [one["model"] for one in early["models"] if one["new"]] == ["late"]
    fewer = model(early, "late")["votes_to_settle"] - model(later, "late")["votes_to_settle"]
    assert fewer == pytest.approx(300, abs=150)


def test_a_barely_known_model_does_not_change_the_forecast(plan, many_votes):
    votes = many_votes.with_columns(count=50)
    ties = votes.head(2).with_columns(model_a=pl.lit("stray"), winner=pl.lit("tie"), count=1)
    without, beside = (
        model(plan("--new", "x", "--json", votes=one).json, "x")["votes_to_settle"]
        for one in (votes, pl.concat([votes, ties]))
    )
    assert beside == pytest.approx(without, rel=0.15)


def test_shared_prompts_raise_the_forecast(plan, many_votes):
    alone = many_votes.head(1000).with_columns(prompt_id="prompt")
    fresh, shared = (
        plan("--new", "x", "--json", votes=votes).json
        for votes in (alone, alone.with_columns(count=4))
    )
    ratio = model(shared, "x")["votes_to_settle"] / model(fresh, "x")["votes_to_settle"]
    assert ratio == pytest.approx(4, rel=0.15)
    assert "share prompts" in shared["warnings"][0]


def test_order_and_seats_do_not_matter(many_votes):
    one, other = (
        pipelines.next(votes, NextSettings(new=("x",))).table()
        for votes in (many_votes, reseated(many_votes))
    )
    assert one.drop("weight").equals(other.drop("weight"))


def test_only_models_in_service_are_paired(plan):
    named = "--serving", "m1", "--serving", "m2", "--serving", "m3", "--retired", "m2", "--new", "x"
    assert {one["model"] for one in plan(*named, "--json").json["models"]} == {"m1", "m3", "x"}


def test_a_row_that_cannot_be_settled_is_named(plan):
    result = plan("--serving", "m1", "--new", "x", "--half-width", 5, "--json").json
    assert (model(result, "x")["votes_to_settle"], result["battles_to_settle"]) == (None, None)
    assert "settles x" in result["warnings"][0]


def test_a_settled_board_says_so(plan):
    assert "Every row is already within ±90 points" in plan("--half-width", 90).out


def test_the_files_hold_the_weights_and_no_formula(plan, tmp_path):
    result = plan("--new", "=1+1", "--out", tmp_path / "out", "--json").json
    weights = json.loads((tmp_path / "out/sampling_weights.json").read_text())
    assert weights == {one["model"]: one["sampling_weight"] for one in result["models"]}
    pairs = pl.read_csv(tmp_path / "out/pairs.csv")
    assert pairs["weight"].to_list() == pytest.approx([p["weight"] for p in result["pairs"]], 1e-4)
    assert "'=1+1" in pairs["model_b"]
    assert json.loads((tmp_path / "out/next.json").read_text()) == result


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--retired", "m77"), "closest name is 'm7'"),
        (("--new", "M7"), "the board has 'm7'"),
        (("--new", "x", "--retired", "x"), "both name x"),
        (("--serving", "m7"), "two models in service"),
        (("--ranking", "nowhere"), "nowhere cannot be read"),
        (("--battles", 0), "battles"),
    ],
)
def test_refusals(plan, options, cause):
    assert cause in plan(*options).error


def test_a_ranking_must_fit_the_votes_and_the_new_names(plan, rank, recorded, tmp_path, many_votes):
    assert rank(*recorded("new", 0)).status == 0
    assert "has 'new'" in plan("--ranking", tmp_path / "run", "--new", "New").error
    renamed = many_votes.with_columns(pl.col("model_a", "model_b") + "-other")
    assert "another arena" in plan("--ranking", tmp_path / "run", votes=renamed).error


def test_too_many_models_are_refused(plan):
    names = pl.DataFrame({"model_a": [f"m{at}" for at in range(501)]})
    assert (
        "--serving" in plan(votes=names.with_columns(model_b=pl.lit("x"), winner=pl.lit("a"))).error
    )
