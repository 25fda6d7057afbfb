"""Prompts out as OpenAI Batch requests, and results back in as answers."""

import json

import polars as pl
import pytest

from tests.support.command_line import command
from tests.support.loopback_server import completion, serving
from tests.support.ranking import api, bounds, row, varied

SAMPLE = "--samples", 40


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def written(path, rows):
    path.write_text("".join(json.dumps(one) + "\n" for one in rows))
    return path


def result(request, reply, model="new"):
    response = {"status_code": reply.status, "body": reply.body | {"model": model}}
    return {"id": "1", "custom_id": request["custom_id"], "response": response, "error": None}


@pytest.fixture
def export(rank, tmp_path):
    def export(*options, name="requests.jsonl"):
        finished = rank(*SAMPLE, "--export-prompts", tmp_path / name, "--batch", *options)
        return lines(tmp_path / name) if finished.status == 0 else finished.error

    return export


def test_a_batch_asks_what_a_live_run_does_and_gets_its_score(rank, export, tmp_path):
    options = "--system-prompt", "Hi", "--top-p", 0.9, "--seed", 3, "--extra-body", '{"top_k": 5}'
    requests = export("--target", "api:served-model", *options, "--max-tokens", 99)
    with serving(varied) as server:
        live = rank(*SAMPLE, *api(server), *options, "--max-tokens", 99).json
    sent = {request.prompt: request for request in server.requests}
    results = []
    for request in requests:
        assert (request["method"], request["url"]) == ("POST", "/v1/chat/completions")
        body = dict(request["body"])
        body["max_tokens"] = body.pop("max_completion_tokens")
        same = sent[body["messages"][-1]["content"]]
        assert body == same.body
        results.append(result(request, varied(same)))
    file = written(tmp_path / "results.jsonl", results[::-1])
    assert bounds(row(rank(*SAMPLE, "--seed", 3, "--target", f"file:{file}").json)) == bounds(
        row(live)
    )


def test_a_request_holds_no_default_that_it_can_do_without(export):
    assert export("--target", "api:m")[0]["body"].keys() == {"model", "messages", "temperature"}


@pytest.fixture
def results(export):
    """With the errors as OpenAI and vLLM write them, which come first."""
    requests, ok = export("--target", "api:m"), completion("x" * 200)
    ids = [{"custom_id": request["custom_id"]} for request in requests]
    policy = {"status_code": 400, "body": {"error": {"code": "content_policy_violation"}}}
    overflow = {"error": {"message": "This model's maximum context length is 8", "code": 400}}
    replies = [
        completion("x" * 100, "length"),
        completion("<think>Hm</think>" + "x" * 200),
        completion("<think>Hm", "length"),
        completion("x", "content_filter: OTHER"),
    ]
    return [
        ids[0] | {"response": None, "error": {"code": "batch_expired", "message": "Too late."}},
        ids[1] | {"response": policy, "error": None},
        ids[2] | {"response": {"status_code": "400", "body": None}, "error": overflow},
        *map(result, requests[3:], replies + [ok] * 33),
    ]


STATUSES = {"error": 1, "filtered": 2, "ok": 35, "too_long": 1, "unfinished_reasoning": 1}


@pytest.mark.parametrize("form", ["one file", "errors apart", "asked again", "csv", "mapped"])
def test_results_keep_their_errors_and_endings(rank, tmp_path, results, form):
    (folder := tmp_path / "results").mkdir()
    options, expected = [], dict(STATUSES)
    if form == "csv":
        cells = [
            {k: v if k == "custom_id" else v and json.dumps(v) for k, v in r.items()}
            for r in results
        ]
        pl.DataFrame(cells).write_csv(folder / "all.csv")
    elif form == "errors apart":
        written(folder / "errors.jsonl", results[:3])
        written(folder / "output.jsonl", results[3:])
    else:
        written(folder / "all.jsonl", results)
    if form == "asked again":
        written(
            folder / "again.jsonl", [result(results[at], completion("x" * 200)) for at in (0, 5)]
        )
        expected["ok"] += expected.pop("error") + expected.pop("unfinished_reasoning")
    if form == "mapped":
        columns = 'prompt_id = "custom_id"\nresponse = "response.body.choices.0.message.content"'
        (tmp_path / "mapping.toml").write_text(f"[columns]\n{columns}")
        options = "--mapping", tmp_path / "mapping.toml"
    (target,) = rank(*SAMPLE, "--target", f"file:{folder}", *options).json["targets"]
    assert (target["model"], target["statuses"], target["truncated"]) == ("new", expected, 1)
    judged = pl.read_parquet(tmp_path / "run/soft-votes.parquet").filter(status="ok")
    assert judged["reasoning"].drop_nulls().to_list() == ["Hm"]
    assert not judged["response_a"].str.contains("think").any()


def test_check_reads_results(capsys, tmp_path, results):
    checked = command(capsys, "check", written(tmp_path / "results.jsonl", results), "--json").json
    assert checked["outcomes"] == {"answered": 35, "failed": 5}
    assert (checked["files"][0]["layout"], checked["models"]) == ("Batch results", {"new": 40})
    assert "Too late." in checked["warnings"][-1]


def test_each_mistake_is_named(rank, export, tmp_path, results):
    assert "--target api:MODEL" in export(name="a")
    assert "--target api:MODEL" in export("--target", "vllm:m", name="a")
    assert "holds a key" in export("--target", "api:m", "--extra-body", '{"token": "t"}', name="a")
    for option in (
        ("--api-key-env", "sk-pasted"),
        ("--base-url", "http://127.0.0.1/v1?key=sk-pasted"),
    ):
        assert "sk-pasted" not in export("--target", "api:m", *option, name="a")
        assert "sk-pasted" not in (tmp_path / "run/rank.toml").read_text()
    assert "--export-prompts" in rank("--batch", "--target", "api:m").error
    assert "may be its requests" in rank("--target", f"file:{tmp_path / 'requests.jsonl'}").error
    own_ids = written(tmp_path / "own.jsonl", [results[-1] | {"custom_id": "request-1"}])
    assert "Expected the id of an exported prompt" in rank("--target", f"file:{own_ids}").error
