"""A score either deserves its interval or says that it does not, in every command and file."""

import json
from random import Random

import numpy as np
import polars as pl
import pytest

import pipelines
from autoeval.checks.answers import Checked
from autoeval.rating import POINTS_PER_LOGIT
from benchmarks.broken_answers import KNOWN, PADDED, each, part
from data_schemas import BacktestSettings, PackSettings
from data_schemas.board import Interval
from pipelines.reports.tables import bounds_text
from tests.support.command_line import command
from tests.support.loopback_server import completion, serving
from tests.support.nightly_folder import NightlyFolder
from tests.support.prose import essays, prose_votes
from tests.support.ranking import api, bounds, row
from tests.support.text_arenas import answers, battles, by_length, saved, strengths

PROMPTS, ANSWERS = essays()
WHOLE = pl.DataFrame({"prompt": PROMPTS, "response": ANSWERS})
SEVENTH = pl.int_range(pl.len()) % 7 == 0
FEW = {"judge": "length", "min_votes": 100}


def spoiled(spoil):
    return WHOLE.with_columns(response=pl.Series(spoil(PROMPTS, ANSWERS, Random(0))))


def marked(mark):
    return WHOLE.with_columns(response=pl.when(SEVENTH).then(pl.lit(mark)).otherwise("response"))


def kinds(found):
    return [doubt["kind"] for doubt in found["doubts"]]


@pytest.fixture(scope="module")
def votes():
    return prose_votes()


@pytest.fixture(scope="module")
def pack(votes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prose")
    pipelines.pack([votes], folder / "pack", PackSettings(**FEW), folder / "work")
    return folder / "pack"


@pytest.fixture
def place(pack, tmp_path, capsys):
    def place(*options, source=pack, **targets):
        files = (saved(table, tmp_path / f"{name}.parquet") for name, table in targets.items())
        options += tuple(f"--target=file:{file}" for file in files)
        return command(capsys, "rank", source, "--out", tmp_path / "run", *options)

    return place


def test_an_untrusted_row_is_marked_everywhere_and_takes_no_part(place, tmp_path):
    short = WHOLE.with_columns(response=pl.Series(essays(sentences=7)[1]))
    done = place(padded=spoiled(PADDED["two other answers"]), new=WHOLE, short=short)
    result = json.loads((tmp_path / "run/ranking.json").read_text())
    padded, (doubt,) = row(result, "padded"), row(result, "padded")["doubts"]
    assert (done.status, padded["trusted"], doubt["kind"]) == (0, False, "padding")
    assert (row(result)["trusted"], row(result)["doubts"]) == (True, [])
    assert padded["score"] == max(one["score"] for one in result["models"])
    assert sorted(one["rank"] for one in result["models"] if one["trusted"]) == list(range(1, 11))
    assert [one["model"] for one in result["shortlist"]["candidates"]] == ["new", "short"]
    assert len(result["shortlist"]["gaps"]) == 1

    decision, on_board, *_ = (line for line in done.out.splitlines() if "padded" in line)
    assert "padded is untrusted (padding)" in decision
    assert "UNTRUSTED: padding" in on_board
    assert doubt["message"] in done.err
    assert "| - | - | `padded` **untrusted**" in (tmp_path / "run/board.md").read_text()
    page = (tmp_path / "run/report.html").read_text()
    assert "<h1>new, the highest of 2" in page
    assert "Why <bdi>padded</bdi> is untrusted" in page
    assert (
        pl.read_csv(tmp_path / "run/board.csv").filter(~pl.col("trusted"))["model"].item()
        == "padded"
    )
    kept = pl.read_parquet(tmp_path / "run/soft-votes.parquet").filter(fault="padding")
    assert set(doubt["examples"]) < set(kept["prompt_id"])


def test_no_text_leaves_out_the_examples(place, tmp_path):
    loud = spoiled(lambda _, texts, __: [f"{text} Secret<|eot_id|>" for text in texts])
    assert "Secret" in place(new=loud).out
    done = place("--no-text", new=loud)
    assert "UNTRUSTED" in done.out
    published = (tmp_path / "run" / name for name in ("report.html", "board.md", "ranking.json"))
    assert "Secret" not in "".join([done.out, done.err, *(file.read_text() for file in published)])


def test_a_live_target_is_checked_before_the_rest_is_paid_for(place, monkeypatch):
    heard = []
    with serving(lambda _: completion(ANSWERS[0])) as server:
        monkeypatch.setattr(
            "autoeval.method.generate.note", lambda text: heard.append((text, len(server.requests)))
        )
        result = place(*api(server), "--concurrency", 2, "--json").json
        ((text, asked),) = heard
        assert "the same as answers to other prompts" in text
        assert asked < len(server.requests) / 2
        assert kinds(row(result)) == ["same_answer"]

        server.respond = lambda request: completion(ANSWERS[PROMPTS.index(request.prompt)])
        assert row(place(*api(server), "--temperature", 0, "--json").json)["trusted"]
        assert len(heard) == 1


def test_a_live_target_that_loses_too_many_answers_is_told_so_early(place):
    def respond(request):
        at = PROMPTS.index(request.prompt)
        return completion(ANSWERS[at] if at % 3 else "")

    with serving(respond) as server:
        done = place(*api(server))
    warning, error = (done.err.index(text) for text in ("look broken", "gets no score: in"))
    assert "failed, most often with status empty" in done.err[warning:error]


def test_answers_too_few_to_check_are_not_trusted(place):
    result = place("--json", new=WHOLE.head(3), four=WHOLE.head(4)).json
    assert (kinds(row(result)), kinds(row(result, "four"))) == (["few_prompts"], [])


def test_an_untrusted_night_stays_out_of_the_day_one_record(votes, tmp_path, capsys):
    file = saved(spoiled(KNOWN["shuffled"]), tmp_path / "new.parquet")
    folder = NightlyFolder(
        tmp_path, capsys, **FEW, targets=[{"model": f"file:{file}", "name": "new"}]
    )
    folder.add("first", votes)
    night = folder.run()
    assert (night.status, kinds(row(night.json)), night.json["record"]) == (0, ["off_topic"], [])
    assert "**untrusted**" in (folder.out / "published/board.md").read_text()

    (tmp_path / "new.parquet").write_text("damaged")
    folder.run(1)
    assert kinds(row(folder.published)) == ["off_topic"]  # the row that was kept

    saved(WHOLE, file)
    mended = folder.run(2).json
    assert [(one["model"], one["date"]) for one in mended["record"]] == [("new", "2025-01-03")]
    assert len(mended["history"]["new"]) == 1


def test_a_day_one_that_was_never_checked_is_void_once_it_proves_broken(
    votes, tmp_path, capsys, monkeypatch
):
    file = saved(spoiled(KNOWN["shuffled"]), tmp_path / "new.parquet")
    folder = NightlyFolder(
        tmp_path, capsys, **FEW, targets=[{"model": f"file:{file}", "name": "new"}]
    )
    folder.add("first", votes)
    with monkeypatch.context() as patch:
        patch.setattr("autoeval.rank.check", lambda *_: Checked([], [], {}))
        assert len(folder.run().json["record"]) == 1
    folder.add("second", votes.head(9).with_columns(pl.col("prompt") + "!"))
    assert folder.run(1).json["record"] == []
    assert json.loads((folder.out / "state.json").read_text())["first_estimates"] == []


def test_a_run_does_not_stop_early_on_a_suspicion(place, monkeypatch):
    monkeypatch.setattr("autoeval.method.score.Placement.precise_enough", True)
    some = spoiled(part(0.12, each(lambda text, _: f"{text}</s>")))
    result = place("--stop-early", "--json", new=some, whole=WHOLE).json
    assert kinds(row(result)) == ["template_tokens"]
    assert row(result)["soft_votes"] > row(result, "whole")["soft_votes"] == 50


def test_a_backtest_checks_its_models_too(votes):
    loud = (
        pl.when(pl.col(f"model_{seat}") == "m3")
        .then(pl.col(f"response_{seat}") + "</s>")
        .otherwise(f"response_{seat}")
        .alias(f"response_{seat}")
        for seat in "ab"
    )
    result = pipelines.backtest([votes.with_columns(loud)], BacktestSettings(**FEW))
    assert [one.model for one in result.models if not one.trusted] == ["m3"]


def test_the_pack_says_what_its_judge_falls_for(pack, place, tmp_path):
    controls = json.loads((pack / "pack.json").read_text())["calibration"]["controls"]
    rates = {one["fault"]: (one["win_rate"], one["falls_for"]) for one in controls}
    assert rates["padding"] == rates["loop"] == (1, True)
    assert rates["nonsense"] == rates["wrong_language"] == (0.5, True)
    assert "it falls for padding (100%)" in place(new=WHOLE).out
    assert (tmp_path / "run/report.html").read_text().count("falls for it<") == len(controls)


class Reader:
    """A judge that knows every whole answer, and counts its calls."""

    version = "1"

    def __init__(self, votes):
        self.whole = {*votes.select("prompt", "response_a").rows()}
        self.whole |= {*votes.select("prompt", "response_b").rows()}
        self.calls = []

    def __call__(self, chats):
        texts = [tuple(turn["content"] for turn in chat) for chat in chats]
        self.calls += (one in self.whole for one in texts)
        return [len(one[1]) / 200 if one in self.whole else -9.0 for one in texts]


def test_controls_take_under_a_twentieth_of_the_calls_and_are_planned(votes, tmp_path):
    settings = PackSettings(
        judge=(judge := Reader(votes)), min_votes=100, samples=1, calibration_samples=500
    )
    planned = pipelines.dry_run([votes], settings, tmp_path / "work").usage["calibration"].requests
    manifest = pipelines.pack([votes], tmp_path / "pack", settings, tmp_path / "work")
    assert planned == manifest.usage["calibration"].requests
    assert 0 < judge.calls.count(False) < 0.05 * planned
    assert [one.falls_for for one in manifest.calibration.controls] == [False] * 5


def test_blanks_are_losses_and_what_was_not_supplied_widens_the_interval(place):
    tables = {"blank": marked(" "), "failed": marked("$ERROR$"), "holes": WHOLE.filter(~SEVENTH)}
    result = place("--json", new=WHOLE, **tables).json
    whole, blank, failed, holes = (row(result, name) for name in ("new", *tables))
    incumbents = np.array([one["score"] for one in result["models"] if one["source"] == "human"])

    def win_rate(score):
        return np.mean(1 / (1 + np.exp((incumbents - score) / POINTS_PER_LOGIT)))

    answered = blank["soft_votes"] / 500
    assert win_rate(blank["score"]) == pytest.approx(answered * win_rate(failed["score"]), abs=0.01)
    assert blank["low"] < whole["low"] - 30
    assert blank["arena"]["score"] < whole["arena"]["score"] - 30
    for gapped in (failed, holes):
        assert gapped["score"] == pytest.approx(whole["score"], abs=20)
        assert gapped["score"] - gapped["low"] > whole["score"] - whole["low"] + 25
        assert gapped["high"] - gapped["score"] > whole["high"] - whole["score"] + 25
    assert all(one["trusted"] for one in result["models"])


def test_line_endings_do_not_stop_a_match_and_strays_are_counted(votes, place, tmp_path):
    lines = pl.col("prompt").str.replace(" about ", " about\n")
    source = saved(votes.with_columns(lines), tmp_path / "votes.parquet")
    unix = WHOLE.with_columns(lines, pl.col("response").str.replace_all(". ", ".\n", literal=True))
    strays = pl.DataFrame({"prompt": ["Nobody asked.", "Nor this."], "response": ["A.", "B."]})
    windows = pl.concat([unix, strays]).select(pl.all().str.replace_all("\n", "\r\n"))
    options = ("--judge", "length", "--min-votes", 100, "--json")
    result = place(*options, source=source, new=unix, windows=windows).json
    assert bounds(row(result, "windows")) == bounds(row(result))
    (warning,) = (text for text in result["warnings"] if "match no prompt" in text)
    assert warning.startswith("2 of windows's recorded answers")


def test_a_stranger_to_one_family_is_untrusted_until_the_families_are_given(votes, place, tmp_path):
    renamed = votes.with_columns(pl.col("^model_.$").str.replace("m", "gpt-"))
    options = {"source": saved(renamed, tmp_path / "votes.parquet"), "new": WHOLE, "gpt9": WHOLE}
    flags = ("--judge", "length", "--min-votes", 100, "--json")
    guessed = place(*flags, **options).json
    assert (kinds(row(guessed)), kinds(row(guessed, "gpt9"))) == (["few_families"], [])
    assert any("largely of one family, openai" in text for text in guessed["warnings"])
    assert set(guessed["targets"][0]["calibration"]["families"].values()) == {"openai"}

    file = tmp_path / "families.csv"
    file.write_text("model,family\n" + "".join(f"gpt-{n},f{n}\n" for n in range(8)))
    given = place(*flags, "--families", file, **options).json
    assert row(given)["trusted"]
    assert row(given)["low"] > row(guessed)["low"] + 10


@pytest.mark.parametrize("own_prompts", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_families_that_name_nobody_get_a_warning(votes, place, tmp_path, own_prompts):
    file = tmp_path / "families.csv"
    file.write_text("model,family\nnobody,x\n")
    flags = ("--judge", "length", "--min-votes", 100, "--families", file)
    if own_prompts:
        theirs = votes.select("prompt", model="model_a", response="response_a")
        flags += ("--answers", saved(theirs, tmp_path / "answers.parquet"))
        flags += ("--domain", f"prompts:{saved(WHOLE.select('prompt'), tmp_path / 'own.parquet')}")
    done = place(*flags, source=saved(votes, tmp_path / "votes.parquet"), new=WHOLE)
    assert (done.status, done.err.count("names no model of the votes")) == (0, 1)


def test_a_pack_keeps_its_families_and_a_run_may_add_the_targets(votes, place, tmp_path):
    file = tmp_path / "families.csv"
    file.write_text("model,family\n" + "".join(f"m{n},ours\n" for n in range(8)))
    settings = PackSettings(**FEW, families=str(file), samples=200)
    pipelines.pack([votes], tmp_path / "ours", settings, tmp_path / "work")
    file.write_text("model,family\nnew,Ours\n")
    assert not row(place("--json", source=tmp_path / "ours", new=WHOLE).json)["trusted"]
    assert row(place("--json", "--families", file, source=tmp_path / "ours", new=WHOLE).json)[
        "trusted"
    ]


def backwards(chats):
    return [-len(chat[-1]["content"]) / 40 for chat in chats]


def test_a_judge_without_skill_is_the_baseline_and_on_a_large_board_a_doubt(tmp_path):
    models = strengths(24)
    votes = battles(3000, models=models, respond=by_length)
    recorded = pl.concat(
        answers(votes.head(12), models[name], by_length, seed).with_columns(model=pl.lit(name))
        for seed, name in enumerate(list(models)[:17])
    )
    file = saved(recorded, tmp_path / "answers.parquet")
    result = pipelines.backtest(
        [votes], BacktestSettings(judge=backwards, answers=file, min_votes=50)
    )
    assert len(result.models) == 17  # of the board's 24
    for one in result.models:
        assert one.score == pytest.approx(one.no_judge.score)
        assert [doubt.kind for doubt in one.doubts] == ["no_skill"]


def test_an_untested_judge_that_puts_a_target_outside_a_narrow_board_is_not_ruled_out(
    place, tmp_path
):
    # The models differ in length as before, and people cannot tell them apart.
    votes = prose_votes().with_columns(pl.col("winner").shuffle(0))
    short = WHOLE.with_columns(response=pl.Series(essays(sentences=8)[1]))
    source = saved(votes, tmp_path / "votes.parquet")
    result = place("--judge=length", "--min-votes=100", "--json", source=source, new=short).json
    new, (report,) = row(result), result["targets"]
    weakest = min(one["score"] for one in result["models"] if one["source"] == "human")
    assert not report["extrapolated"]
    assert not report["calibration"]["skilled"]
    assert new["low"] + 50 < new["arena"]["score"] < weakest
    assert any("widened to hold" in warning for warning in result["warnings"])


def test_scores_that_are_only_a_mean_get_no_rank(votes, place, tmp_path):
    settings = BacktestSettings(judge="length", min_votes=100)
    few = votes.filter(pl.all_horizontal(pl.col("^model_.$").is_in(["m0", "m2", "m5", "m7"])))
    pipelines.backtest([few], settings, tmp_path)
    board = pl.read_csv(tmp_path / "board.csv")
    assert (board["model"].to_list(), set(board["rank"])) == (["m7", "m5", "m2", "m0"], {1})
    assert (tmp_path / "board.md").read_text().count("| - | - |") == 4

    options = {"source": saved(few, tmp_path / "few.parquet"), "new": WHOLE, "twin": WHOLE}
    result = place("--judge", "length", "--json", **options).json
    assert (result["shortlist"], row(result)["informed"]) == (None, False)


def test_a_name_that_is_on_the_board_is_warned_of_and_its_two_counts_stay_apart(place, tmp_path):
    done = place("--json", m3=WHOLE, M4=WHOLE)
    mixed = row(done.json, "m3")
    assert (mixed["source"], mixed["votes"]) == ("mixed", mixed["human_votes"])
    assert "already has a model named m3" in done.err
    assert "M4 is taken for another model than m4" in done.err
    counts = f"{mixed['human_votes']}, and {mixed['soft_votes']} by the judge"
    assert all(
        counts in (tmp_path / "run" / name).read_text() for name in ("board.md", "report.html")
    )


@pytest.mark.parametrize(
    ("name", "warned"),
    [
        ("text-style-control", True),
        ("StyleControl", True),
        ("no_style_control", False),
        ("b", False),
    ],
)
def test_a_style_controlled_board_is_warned_of(place, tmp_path, name, warned):
    rows = "".join(f"{model},{1200 + 170 * one:.0f}\n" for model, one in strengths().items())
    (board := tmp_path / f"{name}.csv").write_text(f"model,score\n{rows}")
    assert ("and this run is not" in place("--board", board, new=WHOLE).err) == warned


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [
        (900, 1100, "900 to 1100"),
        (None, 1100, "no lower limit, up to 1100"),
        (900, None, "from 900, no upper limit"),
        (-2400, 4400, "no lower limit, no upper limit"),
    ],
)
def test_a_bound_that_the_data_cannot_set_is_no_number(low, high, text):
    assert bounds_text(Interval(score=1000, low=low, high=high)) == text
