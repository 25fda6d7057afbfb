"""Targets that are Python objects, and results as tables and plots."""

from xml.etree import ElementTree

import polars as pl
import pytest
from PIL import Image
from pydantic import ValidationError

import pipelines
from autoeval import InputError, RunError
from data_schemas import CompareSettings, RankSettings
from tests.support.command_line import command
from tests.support.comparing import BASE, as_baseline, with_first, writing
from tests.support.prose import prose_votes


def test_a_function_or_a_table_is_a_target(compared, compare):
    for target, name in (
        (as_baseline, "as_baseline"),
        (BASE.lazy(), "table"),
        (BASE.to_pandas(), "table"),
    ):
        one = compared(target, {"model": BASE, "name": "old"})
        assert (one.model, one.baseline, one.verdict) == (name, "old", "same")
    named = compare("--json", "--target=python:tests.support.comparing:no_such")
    assert "cannot be imported" in named.error
    found = compare("--json", "--target=python:tests.support.comparing:as_baseline").json
    assert (found["comparisons"][0]["model"], found["comparisons"][0]["high"]) == ("as_baseline", 0)


def test_a_function_is_asked_again_unless_it_has_a_revision(compared):
    asked = []

    def counting(chats):
        asked.append(chats)
        return as_baseline(chats)

    for more, batches in (({}, 4), ({"revision": "1"}, 2), ({"revision": "2"}, 2)):
        asked.clear()
        for _ in range(2):
            compared({"model": counting, "batch_size": 50, "system_prompt": "Hi", **more})
        assert list(map(len, asked)) == [1, 50, 49] * (batches // 2)  # the first is a try
        assert asked[0][0][0] == {"role": "system", "content": "Hi"}


def test_none_is_a_failed_call_and_anything_else_but_texts_an_error(compared):
    one = compared(lambda chats: [None] * len(chats))
    assert (one.verdict, one.regressions[0].kind) == ("worse", "failed")
    for wrong in (
        lambda chats: "8 marks.",
        lambda chats: ["one"],
        lambda chats: chats,
        lambda _: None,
    ):
        with pytest.raises(RunError, match="must return a list with a text for each"):
            compared(wrong)
    with pytest.raises(ValidationError, match=r"a function, a table, or \(model, tokenizer\)"):
        CompareSettings(baseline=3)
    with pytest.raises(InputError, match="A str and a str are not a target"):
        compared({"model": ("model", "tokenizer")})


def test_a_saved_config_says_that_an_object_was_not_saved(compared, tmp_path, capsys):
    compared(BASE)
    again = command(capsys, "compare", "--config", tmp_path / "run/compare.toml")
    assert "<table> was given in Python" in again.error


@pytest.fixture(scope="module")
def results(prose_pack, tmp_path_factory):
    out, name = tmp_path_factory.mktemp("results"), "<b>$x^$"
    targets = [
        {"model": writing(11), "name": name},
        {"model": with_first(100, ""), "name": "blank"},
    ]
    ranked = [targets[0], {"model": BASE, "name": "base"}]
    return {
        "compare": pipelines.compare(
            prose_pack, CompareSettings(baseline=BASE, targets=targets), out
        ),
        "rank": pipelines.rank(prose_pack, RankSettings(targets=ranked), out),
        "leaderboard": pipelines.leaderboard(
            prose_votes(200).with_columns(pl.col("^model_.$").replace("m1", name))
        ),
    }


def test_results_give_tables(results):
    result, first = results["compare"], results["compare"].comparisons[0]
    row = result.table().row(0, named=True)
    assert (row["gap"], row["win_rate_low"], row["verdict"]) == (
        first.gap,
        first.win_rate.low,
        "better",
    )
    assert result.table()["low"].to_list() == [first.low, None]
    blanks = result.table("changes").filter(of="blank")
    assert blanks.select("model", "target").rows() == [(first.model, 0), ("blank", 1)]
    assert result.table("slices").filter(name="law")["prompts"].to_list() == [40, 40]
    ranking = results["rank"]
    assert ranking.table()["score"].to_list() == [row.score for row in ranking.models]
    assert ranking.table()["arena_score"].count() == 2
    assert ranking.table("candidates")["p_best"].sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="models, candidates, gaps"):
        ranking.table("slices")


@pytest.mark.parametrize("kind", ["compare", "rank", "leaderboard"])
def test_results_show_in_a_notebook_and_save_their_plots(results, kind, tmp_path):
    result = results[kind]
    shown = result._repr_html_()
    assert ("&lt;b&gt;$x^$" in shown, "<b>$x" in shown, "data:image/png" in shown) == (
        True,
        False,
        True,
    )
    with Image.open(pipelines.plot(result, tmp_path / "plots/one.PNG")) as picture:
        assert (picture.format, len(picture.getcolors(10**6)) > 50) == ("PNG", True)
    assert (
        ElementTree.parse(pipelines.plot(result, tmp_path / "one.svg"))
        .getroot()
        .tag.endswith("svg")
    )
    with pytest.raises(InputError, match=r"\.svg or \.png"):
        pipelines.plot(result, tmp_path / "one.pdf")
