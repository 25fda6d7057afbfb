"""`--readout rubric` against llama.cpp's server and a real model."""

import json
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest

from autoeval.data.conversations import exchange
from autoeval.judges.opening import open_judge
from data_schemas.judges import JudgeSettings
from tests.support import needs, unavailable
from tests.support.command_line import command
from tests.support.llama_server import CONTEXT, MODEL, llama_server
from tests.support.ranking import bounds, row
from tests.support.text_arenas import answers, battles, saved, strengths

pytestmark = pytest.mark.slow

# So small a model gives a grade only when made to, and thinks many other words likelier.
ONLY_GRADES = {"grammar": "root ::= [1-9]", "top_logprobs": 200}
ITEMS = [
    exchange("What is the capital of France?", "Paris."),
    exchange("What is the capital of France?", "banana banana"),
    exchange("2 + 2?", "4"),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    needs("llama-server")
    if not find_spec("gguf"):
        unavailable("needs the package gguf")
    with llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield url


def rewards(judge, conversations, **settings):
    opened = open_judge(judge, settings=JudgeSettings(readout="rubric", **settings))
    return opened.scorer.score(conversations).rewards


def test_the_servers_probabilities_give_the_grades_of_the_models_own_logits(url):
    served = rewards("api:smol", ITEMS, base_url=url, extra_body=ONLY_GRADES)
    local = rewards(f"llm:{MODEL}", ITEMS)
    print(f"\nLargest difference in grade: {abs(served - local).max():.3f}")
    assert served == pytest.approx(local, abs=0.1)
    assert np.ptp(local) > 0.3


def test_prose_and_an_answer_beyond_the_context_get_no_grade(url):
    assert np.isnan(rewards("api:smol", ITEMS[:1], base_url=url, max_tokens=12)).all()
    endless = exchange("Go on.", "word " * CONTEXT)
    found = rewards("api:smol", [endless, ITEMS[0]], base_url=url, extra_body=ONLY_GRADES)
    assert np.isnan(found).tolist() == [True, False]


def test_a_ranking_costs_what_was_planned_and_a_second_target_only_its_answers(
    url, tmp_path, capsys
):
    votes = battles(16, models=strengths(3)).with_columns(count=60)
    source, out = saved(votes, tmp_path / "votes.parquet"), tmp_path / "run"
    judge = ("--judge", "api:smol", "--judge-base-url", url, "--readout", "rubric")
    judge += ("--judge-extra-body", json.dumps(ONLY_GRADES))

    def rank(name, seed, *options):
        target = saved(answers(votes, 0, seed=seed), tmp_path / f"{name}.parquet")
        options += ("--target", f"file:{target}", "--samples", 10, "--out", out, "--json")
        result = command(capsys, "rank", source, *judge, *options).json
        return result, sum(used["requests"] for used in result["usage"].values())

    planned = rank("new", 1, "--dry-run")[1]
    result, paid = rank("new", 1)
    assert paid == planned
    assert np.isfinite(bounds(row(result))).all()
    paid = rank("next", 2)[1]
    judged = pl.read_parquet(out / "soft-votes.parquet")
    assert paid == judged["prompt"].n_unique()
    assert judged["reward_a"].is_between(1, 9, closed="none").all()
