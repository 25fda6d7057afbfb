"""Which prompts a target gets when the votes already know it, at once or in a split run."""

import polars as pl
import pytest

import pipelines
from data_schemas.placement import RankSettings
from tests.support.text_arenas import answers, battles, strengths

VOTES = battles(600, models=strengths(4))
# Visits join prompts, so hiding a model's battles would otherwise move others across the split.
VISITED = VOTES.with_columns(visit_id=(pl.int_range(pl.len()) // 2).cast(pl.String))


def settings(file, name="m0", **more):
    return RankSettings(targets=[{"model": f"file:{file}", "name": name}], samples=80, **more)


def prompts_asked(out):
    return set(pl.read_parquet(out / "soft-votes.parquet")["prompt"])


@pytest.mark.parametrize("trained", [False, True])
def test_a_targets_own_voted_prompts_do_not_crowd_its_sample(tmp_path, trained):
    answers(VOTES, 0.5).write_csv(file := tmp_path / "a.csv")
    if trained:
        pipelines.train(VISITED, tmp_path / "rm")
    judge = str(tmp_path / "rm") if trained else None
    asked = []
    for name in ("m0", "unvoted"):
        pipelines.rank(VISITED, settings(file, name, judge=judge), tmp_path / "run")
        asked.append(prompts_asked(tmp_path / "run"))
    assert len(asked[0]) == 80
    assert asked[0] == asked[1]
