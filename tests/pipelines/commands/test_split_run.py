"""Which prompts a target gets when the votes already know it, at once or in a split run."""

import polars as pl
import pytest

import pipelines
from autoeval.data.battles import involves
from data_schemas.placement import PackSettings, RankSettings
from data_schemas.training import TrainSettings
from tests.support.text_arenas import answers, battles, by_length, strengths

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


def test_nor_do_they_when_the_judge_holds_the_target_out(tmp_path):
    answers(VOTES, 0.5).write_csv(file := tmp_path / "a.csv")
    pipelines.train(VOTES, tmp_path / "rm", TrainSettings(hold_out_models=["m0"]))
    own, judge = set(VOTES.filter(involves(["m0"]))["prompt"]), str(tmp_path / "rm")

    def share(name, **more):
        pipelines.rank(VOTES, settings(file, name, judge=judge, **more), tmp_path / "run")
        return len(prompts_asked(tmp_path / "run") & own) / 80

    assert share("m0") == pytest.approx(len(own) / VOTES.height, abs=0.15)
    assert share("public", reading={"aliases": {"m0": "public"}}) == share("m0")
    assert share("unvoted") > 0.75  # it has no votes on them, and keeps the larger pool
    exported = RankSettings(samples=80, judge=judge)
    assert split_run(VOTES, tmp_path, exported, judge=judge).statuses == {"ok": 80}


def split_run(source, folder, exported, **more):
    """Exports with these settings, answers every prompt, and ranks the answers as m0."""
    pipelines.export_prompts(source, folder / "p.jsonl", exported, folder / "run")
    returned = pl.read_ndjson(folder / "p.jsonl").select("prompt_id", response=pl.lit("good"))
    returned.write_csv(folder / "r.csv")
    return pipelines.rank(source, settings(folder / "r.csv", **more), folder / "run").targets[0]


@pytest.mark.parametrize("named", [False, True])
def test_a_split_run_takes_a_target_with_early_votes(tmp_path, named):
    exported = settings("r.csv") if named else RankSettings(samples=80)
    assert split_run(VISITED, tmp_path, exported).statuses == {"ok": 80}


def test_a_split_run_from_a_pack_loses_only_the_battles_against_itself(tmp_path):
    pipelines.pack(VOTES, tmp_path / "pack", PackSettings(judge="length"), tmp_path / "work")
    opponents = pl.read_parquet(tmp_path / "pack/battles.parquet")["model_b"].head(80)
    placed = split_run(tmp_path / "pack", tmp_path, RankSettings(samples=80))
    assert placed.statuses == {"ok": (opponents != "m0").sum()} != {"ok": 80}


def test_a_named_export_has_the_opponents_histories(tmp_path):
    def chat(side):
        said = zip(
            ["user", "assistant"] * 2,
            ["prompt", f"model_{side}", "prompt", f"response_{side}"],
            strict=True,
        )
        return pl.concat_list(pl.struct(role=pl.lit(role), content=text) for role, text in said)

    votes = battles(300, models=strengths(4), respond=by_length).select(
        "model_a", "model_b", "winner", conversation_a=chat("a"), conversation_b=chat("b")
    )
    more = {"judge": "length", "multi_turn": True}
    assert split_run(votes, tmp_path, settings("r.csv", **more), **more).statuses == {"ok": 80}
