"""Whole runs against servers: the first try, failures that pass, keys, and escape codes."""

import json
import re

import polars as pl
import pytest

from tests.support.command_line import command
from tests.support.loopback_server import completion, failure, serving
from tests.support.nightly_folder import NightlyFolder
from tests.support.ranking import api, varied
from tests.support.text_arenas import saved

KEY, BODY_KEY = "sk/header-0123456789", "body-key-0123456789"
FEW = "--samples", 30, "--calibration-samples", 20
BAD_KEY = failure(401, "Who?")
ESCAPE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e"


def longer_wins(request):
    a, b = map(len, re.findall(r"\bx+\b", request.prompt)[-2:])
    return completion("[[A]]" if a > b else "[[B]]")


@pytest.fixture
def target():
    with serving(varied) as server:
        yield server


@pytest.fixture
def judge():
    with serving(longer_wins) as server:
        server.options = "--judge", "api:j", "--judge-base-url", server.url
        yield server


@pytest.fixture
def votes(tmp_path, length_votes):
    return saved(length_votes, tmp_path / "votes.parquet")


def test_a_bad_target_is_found_before_a_judge_is_paid(rank, target, judge):
    target.respond = lambda _: BAD_KEY
    assert "key" in rank(*api(target), *FEW, judge=judge.options).error
    assert (len(target.requests), len(judge.requests)) == (1, 0)


def test_and_before_the_default_judge_is_trained(rank, target):
    target.respond = lambda _: failure(500, "Engine dead")
    finished = rank(*api(target), "--retries", 0, judge=())
    assert "20 of 20 prompts got no answer" in finished.error
    assert "Fitting" not in finished.err


def test_a_bad_second_target_is_found_before_the_first_is_paid(rank, target):
    target.respond = lambda r: failure(404, "No") if r.body["model"] == "b" else varied(r)
    assert "'b'" in rank("--target", "api:a", "--target", "api:b", "--base-url", target.url).error
    assert len(target.requests) == 2


@pytest.mark.parametrize(
    ("reply", "words", "most"), [(BAD_KEY, "key", 2), (completion("Busy"), "no verdict", 42)]
)
@pytest.mark.parametrize("verb", ["rank", "compare", "pack", "backtest"])
def test_a_bad_second_judge_is_found_before_anything_else_is_paid(
    capsys, tmp_path, votes, target, judge, verb, reply, words, most
):
    judge.respond = lambda r: reply if r.body["model"] == "bad" else longer_wins(r)
    models = {"rank": api(target), "compare": (*api(target), "--baseline", "api:old")}.get(verb, ())
    work = ("--work", tmp_path / "work") if verb == "pack" else ()
    options = *models, *judge.options, "--judge", "api:bad", *work, "--out", tmp_path / "out"
    assert words in command(capsys, verb, votes, *options).error
    assert len(target.requests) <= 2
    assert len(judge.requests) <= most + 4


def test_a_bad_target_of_a_comparison_is_found_before_the_baseline_is_paid(
    capsys, tmp_path, votes, target
):
    target.respond = lambda r: varied(r) if r.body["model"] == "old" else BAD_KEY
    options = *api(target), "--baseline", "api:old", "--judge", "length", "--out", tmp_path / "out"
    assert "key" in command(capsys, "compare", votes, *options).error
    assert len(target.requests) == 2


def test_the_first_try_costs_nothing_and_one_failure_does_not_end_it(rank, target, judge):
    planned = rank(*api(target), *FEW, "--dry-run", judge=judge.options).json["usage"]
    used = rank(*api(target), *FEW, judge=judge.options).json["usage"]
    assert [one["requests"] for one in used.values()] == [p["requests"] for p in planned.values()]
    assert len({request.prompt for request in target.requests}) == len(target.requests) == 30
    first = target.requests[0].prompt
    target.respond = lambda r: completion("", "content_filter") if r.prompt == first else varied(r)
    again = rank(*api(target), *FEW, "--revision", "2", judge=judge.options).json
    assert again["targets"][0]["statuses"] == {"filtered": 1, "ok": 29}


def test_a_refused_default_is_in_the_result_and_the_saved_config_repeats_the_run(
    rank, capsys, tmp_path, target
):
    refusal = failure(400, "`temperature` is deprecated for this model.")
    target.respond = lambda r: refusal if "temperature" in r.body else varied(r)
    first = rank(*api(target), *FEW).json
    config = "--config", tmp_path / "run/rank.toml", "--json"
    for more in ("--out", tmp_path / "run"), ("--out", tmp_path / "new", *api(target)):
        again = command(capsys, "rank", *config, *more).json
        assert again["models"] == first["models"]
        assert "new refuses the default temperature, and sampled at its own." in again["warnings"]


@pytest.fixture
def bench(capsys, tmp_path, length_votes, judge):
    pairs = saved(length_votes.head(12), tmp_path / "pairs.parquet")
    options = pairs, *judge.options, "--out", tmp_path / "bench", "--json"
    return lambda *more: command(capsys, "bench", *options, *more)


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ("logprobs", "Logprobs is not enabled for models/gemini-2.5-pro"),
        ("temperature", "Unsupported value: 'temperature' does not support 0 with this model."),
    ],
)
def test_a_judge_gives_up_a_default_too(bench, judge, field, said):
    judge.respond = lambda r: failure(400, said) if field in r.body else longer_wins(r)
    finished = bench()
    assert finished.json["judges"][0]["accuracy"] == 1
    assert field in finished.err
    if field == "temperature":
        assert "refuses a setting" in bench("--judge-temperature", 0).error


def test_a_judge_that_thinks_is_read_past_its_reasoning_and_given_room(bench, judge):
    def respond(request):
        if request.body["max_tokens"] < 2000:
            return completion("analysisMaybe [[A]]", "length")
        verdict = longer_wins(request).body["choices"][0]["message"]["content"]
        return completion(f"analysisMaybe [[A]], or [[B]].assistantfinal{verdict}")

    judge.respond = respond
    assert bench().json["judges"][0]["accuracy"] == 1


@pytest.mark.parametrize("readout", [(), ("--readout", "rubric")])
def test_a_reply_without_a_verdict_is_asked_again_by_the_next_run(bench, judge, readout):
    judge.respond = lambda _: completion("Service busy")
    bench(*readout)
    asked = len(judge.requests)
    judge.respond = (lambda _: completion("7")) if readout else longer_wins
    for _ in range(2):
        assert bench(*readout).status == 0
        assert len(judge.requests) == 2 * asked


@pytest.fixture
def folder(tmp_path, capsys, length_votes, target):
    new = {"model": "api:new", "base_url": target.url, "retries": 0}
    folder = NightlyFolder(tmp_path, capsys, judge="length", samples=60, targets=[new])
    folder.add("first", length_votes)
    return folder


def test_the_next_night_asks_again_for_what_failed_and_then_rests(folder, target):
    target.respond = lambda r: failure(500, "Oops") if r.prompt.endswith("7?") else varied(r)
    failed = folder.run().json["targets"][0]["statuses"]["error"]
    target.respond = varied
    assert folder.run(1).json["targets"][0]["statuses"] == {"ok": 60}
    assert (folder.run(2).json["unchanged"], len(target.requests)) == (True, 60 + failed)


@pytest.mark.parametrize("refuses", [False, True])
def test_no_key_reaches_a_file_or_a_message_of_a_night(folder, target, monkeypatch, refuses):
    monkeypatch.setenv("MY_KEY", KEY)
    folder.settings["targets"][0] |= {"api_key_env": "MY_KEY", "extra_body": {"api_key": BODY_KEY}}

    def respond(request):
        said = f"{request.prompt} {request.headers['authorization']} {request.body['api_key']}"
        if refuses:
            return failure(401, said.replace("/", "\\/"))
        return completion(said, reasoning=said)

    target.respond = respond
    finished = folder.run()
    assert finished.status == 4 * refuses
    assert target.requests[0].body["api_key"] == BODY_KEY
    assert folder.files_holding("[key]")
    assert not folder.files_holding("0123456789")
    assert "0123456789" not in finished.out + finished.err
    assert refuses or folder.run(1).json["unchanged"]


def test_nor_one_of_rank_or_pack(rank, capsys, tmp_path, votes, target, judge):
    body = f'{{"api_key": "{BODY_KEY}"}}'
    judging = *judge.options, "--judge-extra-body", body
    made = "--out", tmp_path / "pack", "--work", tmp_path / "run"
    assert command(capsys, "pack", votes, *judging, *FEW, *made).status == 0
    target.respond = lambda request: completion(f"xxx {request.body['api_key']}")
    options = *api(target), "--extra-body", body, "--out", tmp_path / "run"
    finished = command(capsys, "rank", tmp_path / "pack", *judging, *options, "--json")
    assert finished.json["settings"]["judge_settings"]["extra_body"] == {"api_key": "[key]"}
    assert BODY_KEY not in finished.out + finished.err
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        content = file.read_bytes()
        if file.suffix == ".parquet":
            content += repr(pl.read_parquet(file).rows()).encode()
        assert BODY_KEY.encode() not in content, file
    for mistyped in f'{{"a": [{body}, null]}}', json.dumps(body):
        assert BODY_KEY not in rank(*api(target), "--extra-body", mistyped).error


def test_no_text_of_a_file_or_a_server_steers_the_terminal(capsys, tmp_path, length_votes, target):
    texts = pl.col("model_a", "model_b", "prompt", "response_a", "response_b") + ESCAPE
    marked = length_votes.head(400).with_columns(texts, category=pl.lit(ESCAPE))
    votes = saved(marked.with_columns(pl.lit(1).alias(ESCAPE)), tmp_path / "votes.parquet")
    answers = marked.select("prompt", model=pl.lit(ESCAPE), response="response_a")
    recorded = f"file:{saved(answers, tmp_path / 'answers.parquet')}"
    target.respond = lambda _: failure(400, ESCAPE)._replace(body=ESCAPE)
    judged = "--judge", "length", "--out", tmp_path / "out"
    placed = *judged, "--min-votes", 20
    for arguments in (
        ("check", votes),
        ("leaderboard", votes, "--domain", "category=*"),
        ("rank", votes, "--target", recorded, *placed),
        ("rank", votes, *api(target), *placed),
        ("compare", votes, "--target", recorded, "--baseline", recorded, *placed),
    ):
        finished = command(capsys, *arguments)
        shown = finished.out + finished.err
        assert "\\x1b[2J" in shown, arguments
        assert not set(shown) & set("\x1b\x07\x9b\u202e"), arguments
