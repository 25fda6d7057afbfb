import json
import re
import shutil
import threading
import time
import tomllib
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from filelock import FileLock

from autoeval.data.battles import involves
from autoeval.data.readers import Reader
from autoeval.rating.line import Estimate
from autoeval.rating.track_record import corrected, correction_from
from data_schemas.nightly import NightlySettings
from pipelines.commands.nightly.intake import take_in
from pipelines.commands.nightly.placing import Placing
from rm_training import refit
from rm_training.light import fit_head
from tests.support import ROOT
from tests.support.loopback_server import completion, failure, serving
from tests.support.nightly_folder import NightlyFolder
from tests.support.ranking import bounds, row, varied
from tests.support.text_arenas import (
    answers,
    battles,
    by_length,
    reseated,
    saved,
    strengths,
    word_quality,
)


@pytest.fixture
def server():
    with serving(varied) as server:
        yield server


def served(server, model="new", **settings):
    return {"model": f"api:{model}", "base_url": server.url, "retries": 0, **settings}


@pytest.fixture
def folder(tmp_path, capsys, length_votes, server):
    folder = NightlyFolder(tmp_path, capsys, judge="length", samples=60, targets=[served(server)])
    folder.add("first", length_votes)
    return folder


def test_a_night_gives_the_score_of_rank_and_a_quiet_one_calls_no_model(folder, server, rank):
    planned = folder.run(0, "--dry-run").json["usage"]["target"]["requests"]
    assert (server.requests, (folder.out / "published").exists()) == ([], False)
    first = folder.run().json
    assert planned == len(server.requests) == first["usage"]["target"]["requests"] == 60
    assert row(first)["source"] == "autoeval"
    assert "AutoEval" in (folder.out / "published/report.html").read_text()

    again = folder.run(1).json
    assert (again["unchanged"], len(server.requests)) == (True, 60)
    assert again["models"] == first["models"] == folder.published["models"]
    votes = pl.read_parquet(folder.path / "votes/first.parquet")
    ranked = rank("--target", "api:new", "--base-url", server.url, "--samples", 60, votes=votes)
    assert bounds(row(ranked.json)) == pytest.approx(bounds(row(first)))


def test_advice_on_a_reading_option_says_where_it_goes_in_the_config(folder, length_votes):
    folder.add("second", length_votes.head(1).with_columns(winner=pl.lit("nobody")))
    assert "such options go under [reading]" in folder.run().error
    (folder.path / "votes/second.parquet").rename(cut := folder.path / "votes/a --copy.parquet")
    cut.write_bytes(b"PAR1")
    assert "damaged" in (said := folder.run().error)
    assert "[reading]" not in said


def test_changed_answers_are_something_new(folder, recorded):
    folder.settings["targets"] = [{"model": recorded("new", -1)[1], "name": "new"}]
    weak = row(folder.run().json)
    recorded("new", 1)
    assert row(folder.run(1).json)["score"] > weak["high"]


def test_the_day_one_estimate_is_of_the_checkpoint_that_people_first_vote_on(folder, recorded):
    folder.settings["targets"] = [{"model": recorded("new", -1)[1], "name": "new"}]
    folder.run()
    recorded("new", 1)
    folder.add("second", battles(200, 1, strengths() | {"new": 1}, by_length))
    (released,) = folder.run(1).json["record"]
    assert released["date"] == "2025-01-02"
    assert released["estimate"]["score"] > 1100
    recorded("new", 0)
    assert folder.run(2).json["record"] == [released]


def test_one_failing_target_stops_no_other_and_keeps_its_last_estimate(folder, server):
    folder.settings["targets"] += [served(server, "flaky"), {"model": "hf:./gone", "name": "m3"}]
    folder.settings["enough_votes"] = 400  # which m3 has, so that it is never opened
    first = folder.run().json
    server.respond = lambda r: failure(500, "down") if r.body["model"] == "flaky" else varied(r)
    folder.settings["samples"] = 150
    folder.settings["targets"].reverse()
    second = folder.run(1)
    assert second.status == 4
    assert "Failed: flaky" in second.err
    board = folder.published
    assert [one["target"] for one in board["failures"]] == ["flaky"]
    assert row(board)["soft_votes"] == 150
    assert bounds(row(board, "flaky")) == pytest.approx(bounds(row(first, "flaky")))
    assert "2025-01-01" in row(board, "flaky")["note"]

    server.respond = varied
    assert row(folder.run(2).json, "flaky")["note"] is None


def test_each_target_has_its_own_budget_and_goes_on_the_next_night(folder, server):
    folder.settings["spend"] = {"max_requests": 40}
    folder.settings["targets"].append(served(server, "rich", spend={"max_requests": 60}))
    assert "new needs more than its budget" in folder.run(0, "--dry-run").err
    assert folder.run().status == 3
    asked = [request.body["model"] for request in server.requests]
    assert (asked.count("new"), asked.count("rich")) == (40, 60)
    assert [target["model"] for target in folder.published["targets"]] == ["rich"]
    assert row(folder.run(1).json)["soft_votes"] == 60
    assert len(server.requests) == 120


def test_targets_come_from_a_servers_list(folder, server):
    server.models = ["org/a", "org/a-embedding", "other"]
    listed = {
        "base_url": server.url,
        "model": "api:org/*",
        "exclude": ["*-embedding"],
        "retries": 0,
    }
    folder.settings |= {"targets": [], "servers": [listed]}
    assert [target["model"] for target in folder.run().json["targets"]] == ["org/a"]
    assert folder.run(1).json["unchanged"]
    server.models.append("org/b")
    assert [target["model"] for target in folder.run(2).json["targets"]] == ["org/a", "org/b"]
    server.models = None
    assert folder.run(3).status == 4
    assert "could not be placed" in row(folder.published, "org/b")["note"]


def test_a_deleted_vote_leaves_the_board_and_the_store(folder, server, length_votes):
    server.respond = lambda request: completion(f"About {request.prompt} " + "x" * 200)
    first = folder.run().json
    gone = first["targets"][0]["best_battles"][0]["target_side"][0][1][0][1]
    assert {"store.sqlite", "report.html", "state.json"} <= set(folder.files_holding(gone))
    folder.add("first", length_votes.filter(pl.col("prompt") != gone))
    assert folder.run(1).json["human_votes"] == 1999
    assert folder.files_holding(gone) == []
    assert len(server.requests) == 61


def test_a_night_that_was_cut_short_leaves_no_deleted_text(folder, server, length_votes):
    server.respond = lambda request: completion(f"About {request.prompt} " + "x" * 200)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Placing, "boards", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            folder.run()
    gone = server.requests[0].prompt
    (folder.out / "published").mkdir()
    for scrap in (".state.json.1.partial", "published/.report.html.1.partial"):
        (folder.out / scrap).write_text(gone)
    folder.add("first", length_votes.filter(pl.col("prompt") != gone))
    assert folder.run(1).status == 0
    assert folder.files_holding(gone) == []


def test_a_deletion_keeps_the_answers_to_own_prompts_of_a_target_that_is_down(
    folder, server, length_votes, monkeypatch
):
    own = pl.DataFrame({"prompt": [f"My task {number}" for number in range(20)]})
    folder.settings |= {
        "domains": [f"prompts:{saved(own, folder.path / 'own.parquet')}"],
        "opponents": [served(server, "m0"), served(server, "m1")],
        "targets": [served(server, api_key_env="MY_KEY")],
    }
    folder.add("first", length_votes.select(BARE))
    monkeypatch.setenv("MY_KEY", "x")
    assert folder.run().status == 0
    asked = len(server.requests)
    monkeypatch.delenv("MY_KEY")
    folder.add("first", length_votes.filter(~involves(["m7"])).select(BARE))
    assert folder.run(1).status == 4
    monkeypatch.setenv("MY_KEY", "x")
    assert (folder.run(2).status, len(server.requests)) == (0, asked)


def test_a_deletion_keeps_a_paid_judges_other_verdicts(folder, server, length_votes):
    with serving(
        lambda request: completion("[[A]]" if len(request.prompt) % 2 else "[[B]]")
    ) as paid:
        folder.settings |= {"judge": "api:judge", "judge_settings": {"base_url": paid.url}}
        folder.settings |= {"calibration_samples": 20, "samples": 20}
        assert folder.run().status == 0
        target, folder.settings["targets"] = folder.settings["targets"], []
        folder.add("first", length_votes.head(1999))
        assert folder.run(1).status == 0
        folder.settings["targets"] = target
        usage = folder.run(2).json["usage"]
    assert usage["calibration"]["requests"] <= 4
    assert usage["target"]["requests"] <= 1


def test_aliases_merge_votes_targets_and_the_record(folder, server, many_votes):
    first = folder.run().json
    renamed = many_votes.slice(2000).with_columns(
        pl.col("model_a", "model_b").replace("m0", "zero")
    )
    folder.add("second", renamed)
    aliases = {"m0": "nought", "nought": "zero", "new": "public"}
    folder.settings["reading"] = {"aliases": aliases}
    board = folder.run(1).json
    names = {one["model"] for one in board["models"]}
    assert names == {"zero", "public", *(f"m{n}" for n in range(1, 8))}
    assert (
        row(board, "zero")["votes"]
        == many_votes.filter(pl.any_horizontal(pl.col("model_a", "model_b") == "m0")).height
    )
    (day_one,) = board["record"]
    assert (day_one["model"], day_one["date"]) == ("public", "2025-01-01")
    assert day_one["estimate"]["score"] == pytest.approx(row(first)["score"])
    aliases["zero"] = "m0"
    assert "circle" in folder.run(2).error


def test_a_day_one_estimate_follows_the_scale_as_strong_models_arrive(folder):
    first = folder.run().json
    folder.add("second", battles(1500, 1, strengths() | {"s1": 3, "s2": 3}, by_length))
    board = folder.run(1).json
    moved = np.mean([row(board, m)["score"] - row(first, m)["score"] for m in strengths()])
    assert moved < -70
    assert board["record"][0]["estimate"]["score"] == pytest.approx(row(first)["score"] + moved)
    assert board["history"]["new"][0]["score"] == pytest.approx(row(first)["score"] + moved)


def test_a_day_one_estimate_that_was_too_low_raises_and_widens_the_next(folder, server, rank):
    folder.settings["enough_votes"] = 300
    folder.run()
    folder.add("second", battles(2000, 1, strengths() | {"new": 3}, by_length))
    folder.settings["targets"].append(served(server, "next"))
    board = folder.run(1).json
    assert [one["settled"] for one in board["record"]] == [True, False]
    assert board["correction"]["shift"] > 0.5
    miss = row(board)["score"] - board["record"][0]["estimate"]["score"]
    comment = (folder.out / "published/board.md").read_text()
    assert f"day-one estimate missed the live score by {miss:.0f} points" in comment
    votes = pl.read_parquet(folder.path / "votes")
    plain = rank("--target", "api:next", "--base-url", server.url, "--samples", 60, votes=votes)
    ours, theirs = row(board, "next"), row(plain.json, "next")
    deviation = (theirs["high"] - theirs["score"]) / 1.96
    shift, stretch = board["correction"]["shift"], board["correction"]["stretch"]
    assert ours["score"] == pytest.approx(theirs["score"] + shift * deviation, abs=0.01)
    assert ours["high"] - ours["score"] == pytest.approx(stretch * 1.96 * deviation, abs=0.01)


def test_a_bad_file_changes_nothing_that_is_published(folder):
    first = folder.run().json
    (folder.path / "votes/half.csv").write_text("model_a,model_b,winner\nm0,m1,mod")
    assert "half.csv, row 1" in folder.run(1).error
    assert folder.published["models"] == first["models"]
    (folder.path / "votes/half.csv").write_text("model_a,model_b,winner\n")
    assert "half.csv holds no vote" in folder.run(1).err


def test_a_second_run_waits_for_the_first(folder, server):
    folder.out.mkdir()
    held, asked_while_held = threading.Event(), []

    def first_run():
        with FileLock(folder.out / ".lock"):
            held.set()
            time.sleep(1)
            asked_while_held.extend(server.requests)

    threading.Thread(target=first_run).start()
    held.wait()
    finished = folder.run()
    assert (finished.status, asked_while_held) == (0, [])
    assert "Waiting for another run" in finished.err


def test_a_key_reaches_no_file_or_log(folder, server, monkeypatch):
    key = "sk-a-very-secret-key"
    monkeypatch.setenv("MY_KEY", key)
    folder.settings["targets"] = [served(server, m, api_key_env="MY_KEY") for m in ("new", "bad")]
    server.respond = lambda r: failure(401, f"Bad {key}") if r.body["model"] == "bad" else varied(r)
    finished = folder.run()
    assert (finished.status, server.requests[0].headers["authorization"]) == (4, f"Bearer {key}")
    assert folder.files_holding(key) == []
    assert key not in finished.out + finished.err
    folder.settings["targets"] = [served(server, api_key=key)]
    refused = folder.run(1).error
    assert "api_key_env" in refused
    assert key not in refused


@pytest.mark.parametrize("table", ["targets", "servers"])
def test_a_key_pasted_into_the_config_is_refused_and_not_published(folder, server, table):
    key = "sk-a-very-secret-key"
    for pasted in ({"api_key_env": key}, {"base_url": server.url.replace("//", f"//me:{key}@")}):
        folder.settings[table] = [served(server) | pasted]
        assert key not in folder.run().error
        assert folder.files_holding(key) == []


def test_a_date_in_the_future_is_refused(folder):
    assert "in the future" in folder.run(100_000).error


def test_a_folder_under_the_home(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.path))
    folder.settings |= {"out": "~/nightly", "targets": []}
    assert folder.run().json["models"] == folder.published["models"]


def test_no_text_keeps_users_text_out_of_what_is_published(folder):
    folder.settings["no_text"] = True
    assert "Question 0-" not in folder.run().out
    assert folder.files_holding("Question 0-") == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sample": 9}, "The closest name is samples"),
        ({"refresh": {"day": 1}}, "refresh.day. The closest name is days"),
        ({"spend": {"samples": 9}}, "samples, which belongs above the first table"),
        ({"max_requests": 9}, "which belongs in spend or targets.spend"),
        ({"targets": {"model": "hf:a"}}, "Write [[targets]]"),
        ({"votes": "votes"}, "Write votes = [...]"),
        ({"train": {"reserve": 0.5}}, "is not trained"),
        ({"targets": [{"model": "hf:a", "base_url": "http://127.0.0.1"}]}, "cannot honour"),
        ({"targets": [{"model": "file:a.csv"}]}, "needs a `name`"),
        ({"targets": [{"model": "hf:a"}, {"model": "vllm:a"}]}, "Two targets"),
    ],
)
def test_a_wrong_config_is_named(folder, change, message):
    folder.settings |= change
    assert message in folder.run().error


def test_the_examples_in_the_recipe_are_valid():
    recipe = (ROOT / "recipes/nightly.toml").read_text()
    examples = re.sub(r'(?m)^# (?=\[|["a-z_-]+ = )', "", recipe)
    settings = NightlySettings.model_validate(tomllib.loads(examples))
    assert (len(settings.targets), len(settings.servers), len(settings.domains)) == (2, 1, 3)


def test_each_domain_turns_human_on_its_own_votes(folder, server):
    votes = battles(3000, 0, strengths() | {"new": 0.3}, by_length).with_row_index()
    folder.add(
        "first", votes.with_columns(is_code=pl.col("index") % 3 == 0, rare=pl.col("index") < 2)
    )
    folder.settings |= {"domains": ["overall", "coding", "rare=true"], "min_votes": 100}
    folder.settings["enough_votes"] = 500
    board = folder.run().json
    coding, rare = board["other_domains"]
    assert (row(board)["source"], row(coding)["source"]) == ("human", "mixed")
    assert "too few votes" in rare["warnings"][0]
    assert {int(r.prompt.split("-")[1][:-1]) % 3 for r in server.requests} <= {0, 1}
    assert len({request.prompt for request in server.requests}) == len(server.requests)


def test_a_new_reward_model_is_adopted_only_if_it_is_no_worse(tmp_path, capsys):
    folder = NightlyFolder(tmp_path, capsys, refresh={"days": 3, "check_votes": 150})
    votes = battles(2000)
    folder.add("1", votes.slice(1800, 100))
    first = folder.run().json
    folder.add("2", votes.slice(1000, 800))
    assert len(folder.run(2).json["refreshes"]) == 1
    folder.add("3", votes.slice(1900))
    better = folder.run(3).json
    assert better["refreshes"][-1]["adopted"]
    assert better["judge"] != first["judge"]

    # Older votes of the opposite taste spoil the training, and the latest votes show it.
    folder.add("0", battles(1000, 5, quality=lambda response: -word_quality(response)))
    worse = folder.run(6).json
    attempt = worse["refreshes"][-1]
    assert (attempt["adopted"], attempt["checked_on"]) == (False, 150)
    assert attempt["log_loss"] > attempt["previous_log_loss"]
    assert worse["judge"] == better["judge"]
    (kept,) = (folder.out / "judges").iterdir()
    assert json.loads((kept / "card.json").read_text())["checksum"] == worse["judge"]["checksum"]


def test_a_window_of_votes_refreshes_the_judge_and_a_lost_judge_is_replaced(tmp_path, capsys):
    settings = {"refresh": {"days": 1}, "train": {"hold_out_models": ["m0"]}}
    folder, votes = (
        NightlyFolder(tmp_path, capsys, reading={"aliases": {"m0": "m"}}, **settings),
        battles(500),
    )
    folder.add("window", votes.head(300))
    folder.run()
    folder.add("window", votes.tail(300))
    assert folder.run(1).json["refreshes"][-1]["checked_on"] > 30

    shutil.rmtree(folder.out / "judges")
    assert folder.run(1).json["refreshes"][-1]["adopted"]
    (card,) = folder.out.glob("judges/*/card.json")
    assert json.loads(card.read_text())["held_out_models"] == ["m"]


@pytest.mark.slow
def test_a_fine_tuned_judge_is_updated_when_there_is_something_to_learn(tmp_path, capsys):
    from tests.support.tiny_reward_models import save_tiny_model

    votes, backbone = battles(400), save_tiny_model(tmp_path / "backbone", "llama")
    folder = NightlyFolder(tmp_path, capsys, samples=30, min_votes=30, refresh={"days": 1})
    folder.settings |= {
        "train": {"backbone": backbone, "fine_tune": {"learning_rate": 0.003, "epochs": 3}},
        "targets": [
            {"model": f"file:{saved(answers(votes, 1), tmp_path / 'new.parquet')}", "name": "new"}
        ],
    }
    nights = []
    for night, size in enumerate([300, 299, 400]):
        folder.add("votes", votes.head(size))
        nights.append(folder.run(night).json)
    _, after_deletion, update = nights[-1]["refreshes"]
    assert "has learned all these votes" in after_deletion["reason"]
    assert update["adopted"] == (update["log_loss"] <= update["previous_log_loss"])
    assert (nights[-1]["judge"] != nights[0]["judge"]) == update["adopted"]
    assert row(nights[-1])["source"] == "autoeval"


BARE = ["model_a", "model_b", "winner"]


@pytest.mark.parametrize(
    "columns",
    [[*BARE, "id"], [*BARE, "time"], [*BARE, "prompt", "response_a", "response_b"]],
    ids=lambda columns: columns[3],
)
def test_a_vote_in_two_files_counts_once(tmp_path, length_votes, columns):
    votes = length_votes.with_row_index("id").with_columns(time=1.7e9 + 0.5 + pl.col("id"))
    parts = votes.head(300), reseated(votes.slice(200, 300))
    files = [Path(saved(t.select(columns), tmp_path / f"{n}.parquet")) for n, t in enumerate(parts)]
    intake = take_in(files, {}, Reader())
    assert (intake.battles.height, intake.repeats, intake.warnings) == (500, 100, [])


def test_votes_that_only_look_alike_all_count(tmp_path, length_votes):
    def taken(*tables):
        files = [Path(saved(table, tmp_path / f"{n}.parquet")) for n, table in enumerate(tables)]
        return take_in(files, {}, Reader())

    one, two = length_votes.head(300).select(BARE), length_votes.tail(300).select(BARE)
    assert taken(one, two).battles.height == 600
    assert "Add an `id` column" in taken(one, two).warnings[0]
    assert taken(one, one, pl.concat([one, two])).battles.height == 600
    numbered = taken(one.with_row_index("id"), two.with_row_index("id"))
    assert (numbered.battles.height, "different battles" in numbered.warnings[0]) == (600, True)
    voters = pl.concat([length_votes.head(1).drop("timestamp")] * 3)
    assert taken(voters, voters.head(2)).battles.height == 3
    corrected_vote = one.head(1).with_columns(id=7)
    found = taken(corrected_vote, corrected_vote.with_columns(winner=pl.lit("both_bad")))
    assert found.battles["outcome"].to_list() == ["both_bad"]


def test_votes_of_one_import_and_of_several_voters_all_count(tmp_path, length_votes):
    def taken(*tables):
        files = [Path(saved(table, tmp_path / f"{n}.parquet")) for n, table in enumerate(tables)]
        return take_in(files, {}, Reader())

    imported = length_votes.select(*BARE, time=datetime(2025, 1, 1, 23, 59, 59))
    assert taken(imported).battles.height == taken(imported, imported).battles.height == 2000

    panel = length_votes.head(50).drop("timestamp")
    for table in (panel, panel.with_row_index("id")):
        ann, bob = (table.with_columns(voter=pl.lit(name)) for name in ("ann", "bob"))
        assert taken(ann, bob, ann).battles.height == 100
        assert taken(ann, table).battles.height == 50
    assert taken(panel.with_columns(judge=["gpt-4", "pair-v2"])).battles.height == 50
    unnamed = pl.concat([table, table.with_columns(winner=pl.lit("both_bad"))])
    assert "50 ids have different votes" in taken(unnamed).warnings[0]


@pytest.mark.parametrize(("bias", "spread"), [(0, 1), (1.5, 1), (0, 2)])
def test_the_record_mends_coverage_where_the_line_fails_and_does_no_harm(bias, spread):
    random, estimate = np.random.default_rng(0), Estimate(0.0, 30.0, 1000.0)
    errors = 30 * random.normal(bias, spread, (2000, 21))
    reach = np.full(20, estimate.half_width)
    mended = [corrected(estimate, correction_from(record[:20], reach)) for record in errors]
    centre, half_width = np.array([(one.centre, one.half_width) for one in mended]).T
    before = np.mean(np.abs(errors[:, 20]) <= estimate.half_width)
    after = np.mean(np.abs(errors[:, 20] - centre) <= half_width)
    print(f"\nCoverage {before:.1%}, then {after:.1%}; width x{half_width.mean() / reach[0]:.2f}")
    assert half_width.min() >= estimate.half_width
    if (bias, spread) == (0, 1):
        assert 0.93 < after < 0.98
        assert half_width.mean() < 1.1 * estimate.half_width
    else:
        assert before < 0.72 < 0.88 < after


def test_new_votes_on_learned_prompts_take_no_new_fit(tmp_path, capsys, monkeypatch):
    votes, fits = battles(600), []
    monkeypatch.setattr(refit, "fit_head", lambda *a, **k: fits.append(1) or fit_head(*a, **k))
    target = saved(answers(votes, 0.5), tmp_path / "new.parquet")
    folder = NightlyFolder(
        tmp_path, capsys, samples=60, targets=[{"model": f"file:{target}", "name": "new"}]
    )
    folder.add("first", votes)
    assert (folder.run().json["failures"], len(fits)) == ([], 8)
    folder.add("later", battles(30, seed=1).with_columns(prompt=votes["prompt"].head(30)))
    assert (folder.run(1).json["human_votes"], len(fits)) == (630, 8)
