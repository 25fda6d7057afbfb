"""A split run through the real `vllm run-batch`: `make test-vllm`."""

import json
import os
import subprocess
import sys

import polars as pl
import pytest

from benchmarks.speed.generation import LOCAL_ONLY, MODEL
from tests.support.ranking import row

pytestmark = pytest.mark.vllm


def test_exported_requests_come_back_as_answers_with_their_errors_and_endings(rank, tmp_path):
    requests, results = tmp_path / "requests.jsonl", tmp_path / "results.jsonl"
    asked = "--target", f"api:{MODEL}", "--max-tokens", 24, "--seed", 0, "--samples", 12
    assert rank(*asked, "--export-prompts", requests, "--batch").json["prompts"] == 12
    first, *others = requests.read_text().splitlines()
    too_long = json.loads(first)
    too_long["body"]["messages"][0]["content"] = "word " * 600
    requests.write_text("\n".join([json.dumps(too_long), *others]))

    # What `vllm run-batch` runs. The command fails in the CPU build, which has another name.
    command = [sys.executable, "-m", "vllm.entrypoints.launchers.run_batch", "--model", MODEL]
    command += ["-i", requests, "-o", results]
    command += ["--dtype", "float32", "--max-model-len", "512", "--enforce-eager"]
    ran = subprocess.run(command, env=LOCAL_ONLY | os.environ, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-4000:]

    bodies = [json.loads(line)["response"]["body"] for line in results.read_text().splitlines()]
    choices = [body["choices"][0] for body in bodies if body]
    ranking = rank("--target", f"file:{results}", "--samples", 12).json
    (target,) = ranking["targets"]
    assert (target["model"], target["statuses"]) == (MODEL, {"ok": 11, "too_long": 1})
    assert target["truncated"] == sum(one["finish_reason"] == "length" for one in choices) > 0
    assert row(ranking, MODEL)["soft_votes"] == 11
    judged = pl.read_parquet(tmp_path / "run/soft-votes.parquet").filter(status="ok")
    assert sorted(judged["response_a"]) == sorted(one["message"]["content"] for one in choices)
