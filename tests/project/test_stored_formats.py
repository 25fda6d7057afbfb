"""What any release stored still opens and works, and what a later one stored is refused.

The samples in tests/released come from scripts/freeze_samples.py, and are never made again.
"""

import gzip
import json
import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import jsonschema
import polars as pl
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import pipelines
from autoeval import InputError, read_record
from autoeval.runtime.hashing import digest_files
from data_schemas.base import Stored
from pipelines.commands.schema import RECORDS
from tests.support import ROOT
from tests.support.command_line import command

RELEASES = [path for path in (ROOT / "tests" / "released").iterdir() if path.is_dir()]
RECORD_FILES = {
    "backtest": "backtested/backtest.json",
    "bench": "benched/bench.json",
    "check": "check.json",
    "checksums": "pack/checksums.json",
    "comparison": "compared/comparison.json",
    "dry-run": "dry-run.json",
    "fine-tuning": "tuned/fine-tuning.json",
    "inspection": "inspected/inspection.json",
    "leaderboard": "leaderboard.json",
    "model-card": "light/card.json",
    "next": "next/next.json",
    "nightly": "nightly/published/board.json",
    "nightly-state": "nightly/state.json",
    "pack": "pack/pack.json",
    "prompt-export": "prompt-export.json",
    "ranking": "ranked/ranking.json",
    "rewards": "light-rewards/rewards.json",
}
CONFIG_FILES = {
    "backtest-config": "backtested/backtest.toml",
    "bench-config": "benched/bench.toml",
    "compare-config": "compared/compare.toml",
    "mapping": "mapping.toml",
    "nightly-config": "nightly.toml",
    "pack-config": "packed/pack.toml",
    "rank-config": "ranked/rank.toml",
    "train-config": "light/train.toml",
}
# Further forms of those records.
OTHER_RECORDS = [
    ("leaderboard", "site/board.json"),
    ("nightly", "nightly/private/board.json"),
    ("pack", "signals-pack/pack.json"),
    ("ranking", "signals-ranking.json"),
]
NOT_IN_THE_FIRST = ("compared/", "mapping", "next/", "nightly/private/", "signals-", "site/")
RANK_SIGNALS = "rank signals-pack --target file:new.csv"
COMPARE_AGAIN = "compare --config compared/compare.toml --out again"
RANK_AGAIN = "rank --config ranked/rank.toml --max-requests 0 --out ranked"
RANK_PACK = "rank pack --target file:answers.csv"
EMBED = "leaderboard votes.csv --domain like:examples.txt --embedder tiny"
RESUME = "train votes.csv --config tuning.toml --out interrupted"
NEXT_NIGHT = "nightly nightly.toml --date 2025-02-02"


@pytest.fixture(autouse=True, params=sorted(RELEASES), ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch, no_connections):
    """Each test runs in a copy of each release's samples."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUTOEVAL_CACHE", "cache")
    return request.param.name


@pytest.fixture
def has(release):
    """By the release and not by the disk, so that a sample that was left out is a failure."""
    return lambda path: release != "0.1.0" or not path.startswith(NOT_IN_THE_FIRST)


@pytest.fixture
def needs(has, release):
    return lambda path: has(path) or pytest.skip(f"{release} had no format like {path}")


@pytest.fixture
def run(capsys):
    return lambda line: command(capsys, *line.split(), "--json")


def saved(path):
    return json.loads(Path(path).read_text())


def scores(result):
    return {
        (row["model"], key): row[key]
        for row in result["models"]
        for key in ("score", "low", "high")
    }


def same_scores(result):
    return pytest.approx(scores(result), abs=0.05)


def rewards(result):
    return [row["reward"] for row in result["rewards"]]


def within(old, new):
    """Whether `new` holds all of `old`. It may have gained fields."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def test_every_record_opens_whole_and_fits_its_schema(has):
    assert set(RECORDS.values()) == set(Stored.__subclasses__())
    schemas = pipelines.schema()
    assert schemas.keys() == RECORD_FILES.keys() | CONFIG_FILES.keys()
    for name, path in (*RECORD_FILES.items(), *OTHER_RECORDS):
        if has(path):
            record = read_record(RECORDS[name], Path(path))
            assert within(saved(path), record.model_dump(mode="json")), path
            jsonschema.validate(saved(path), schemas[name])
    for name, path in CONFIG_FILES.items():
        if has(path):
            jsonschema.validate(tomllib.loads(Path(path).read_text()), schemas[name])


def test_saved_results_give_their_reports(capsys, has):
    paths = [RECORD_FILES[name] for name in ("backtest", "nightly", "ranking")]
    paths += [path for name, path in OTHER_RECORDS if name != "pack" and has(path)]
    for number, path in enumerate(paths):
        assert command(capsys, "report", path, "--out", f"report-{number}").status == 0
        models = [row["model"] for row in saved(path)["models"]]
        assert sorted(pl.read_csv(f"report-{number}/board.csv")["model"]) == sorted(models)


@pytest.mark.parametrize("judge", ["light", "varied", "tuned"])
def test_a_trained_model_gives_the_same_rewards_in_the_same_table(run, judge):
    again = run(f"score few-answers.csv --judge {judge} --out again").json
    before = pl.read_parquet(f"{judge}-rewards/rewards.parquet")
    assert before["reward"].n_unique() > 2
    assert rewards(again) == pytest.approx(before["reward"].to_list(), abs=1e-4)
    assert before.schema.items() <= pl.read_parquet_schema("again/rewards.parquet").items()


def test_a_light_model_knows_what_it_has_seen_and_is_updated(run):
    card = saved("light/card.json")
    assert run("train --config light/train.toml --out light").json["checksum"] == card["checksum"]
    updated = run("train votes.csv later-votes.csv --update light --out updated").json
    assert 0 < updated["training_battles"] - card["training_battles"] <= 60


def test_a_default_that_has_since_changed_is_not_taken_for_a_choice(run):
    card = saved("light/card.json")
    card["settings"]["fine_tune"]["batch_size"] += 1
    Path("light/card.json").write_text(json.dumps(card))
    Path("light/train.toml").unlink()
    assert run("train votes.csv --reserve 0.5 --out light").json["checksum"] == card["checksum"]
    assert "fine_tune" not in tomllib.loads(Path("light/train.toml").read_text())
    assert run("train votes.csv later-votes.csv --update light --out updated").status == 0

    assert run(f"{RANK_PACK} --out again").status == 0
    (target,) = tomllib.loads(Path("again/rank.toml").read_text())["targets"]
    assert target.keys() == {"model", "reasoning_tags"}


def test_a_checkpoint_resumes_to_the_weights_of_the_unbroken_run(run):
    assert "Resuming after step 4 of 8" in run(RESUME).err
    resumed = run("score few-answers.csv --judge interrupted").json
    assert rewards(resumed) == pytest.approx(rewards(saved("tuned-rewards/rewards.json")), abs=1e-3)


def test_a_pack_ranks_and_its_config_makes_it_again(run):
    ranking = run(RANK_PACK).json
    assert scores(ranking) == same_scores(saved("pack-ranking.json"))
    if saved("pack/pack.json")["format_version"] == 1:
        assert "controls" in ranking["targets"][0]["unchecked"]
        assert "no controls for its judge" in ranking["warnings"][0]
    again = run("pack --config packed/pack.toml --out again").json
    assert again["calibration"]["slope"] == pytest.approx(
        saved("pack/pack.json")["calibration"]["slope"], abs=1e-4
    )


def test_a_pack_of_several_signals_ranks_by_them_all(run, needs):
    needs("signals-pack")
    before, now = saved("signals-ranking.json"), run(RANK_SIGNALS).json
    assert scores(now) == same_scores(before)
    values = [[one["value"] for one in result["targets"][0]["signals"]] for result in (before, now)]
    assert len(values[0]) == 4  # two judges, resemblance and a benchmark
    assert values[1] == pytest.approx(values[0], abs=0.05)
    again = run("pack --config signals-packed/pack.toml --out again").json
    assert again["signals"] == saved("signals-pack/pack.json")["signals"]


def test_a_comparison_repeats_and_gives_its_report(run, needs, capsys):
    needs("compared/")
    (before,) = saved("compared/comparison.json")["comparisons"]
    (now,) = run(COMPARE_AGAIN).json["comparisons"]
    for key in ("verdict", "gap", "low", "high"):
        assert now[key] == pytest.approx(before[key], abs=0.05)
    columns = pl.read_parquet_schema("compared/head-to-head.parquet")
    assert columns.items() <= pl.read_parquet_schema("again/head-to-head.parquet").items()
    assert command(capsys, "report", "compared/comparison.json", "--out", "report").status == 0
    assert before["verdict"].upper() in Path("report/summary.md").read_text()


def test_a_saved_ranking_plans_the_next_battles(run, has):
    plan = run("next votes.csv --ranking pack-ranking.json --battles 100").json
    assert [row["model"] for row in plan["models"] if row["new"]] == ["answers"]
    if has("next/"):
        before = saved("next/next.json")
        assert plan["settings"].items() >= before["settings"].items()


def test_a_mapping_reads_its_votes(run, needs):
    needs("mapping.toml")
    board = run("leaderboard mapped-votes.csv --mapping mapping.toml").json
    assert scores(board) == same_scores(saved("site/board.json"))


def test_a_store_serves_every_answer_and_reward(run):
    before, table = saved("ranked/ranking.json"), pl.read_parquet("ranked/soft-votes.parquet")
    assert all(usage["requests"] for usage in before["usage"].values())
    then, now = scores(before), scores(run(RANK_AGAIN).json)
    if before["format_version"] == 1:  # where the blank answers of `tiny` cost it nothing
        for key in ("score", "low", "high"):
            assert now.pop(("tiny", key)) < then.pop(("tiny", key))
    assert now == pytest.approx(then, abs=0.05)
    assert table.schema.items() <= pl.read_parquet_schema("ranked/soft-votes.parquet").items()


def test_a_backtest_and_a_bench_repeat(run):
    again = run("backtest --config backtested/backtest.toml").json
    assert scores(again) == same_scores(saved("backtested/backtest.json"))
    again = run("bench --config benched/bench.toml --out again").json
    assert again["accuracy"] == saved("benched/bench.json")["accuracy"]
    before = pl.read_parquet_schema("benched/bench-scores.parquet")
    assert before.items() <= pl.read_parquet_schema("again/bench-scores.parquet").items()


def test_the_feature_cache_serves_its_vectors(run, monkeypatch):
    monkeypatch.setattr(
        "autoeval.models.embeddings._embedded", lambda *_: pytest.fail("embedded again")
    )
    assert scores(run(EMBED).json) == same_scores(saved("leaderboard.json"))


def test_a_night_goes_on_with_its_judge_and_its_record(run):
    before = saved("nightly/published/board.json")
    shutil.copy("later-votes.csv", "nights")
    night = run(NEXT_NIGHT).json
    assert (night["human_votes"], night["judge"]) == (300, before["judge"])
    assert [(one["model"], one["date"]) for one in night["record"]] == [("new", "2025-02-01")]
    assert [point["date"] for point in night["history"]["new"]] == ["2025-02-01", "2025-02-02"]
    assert saved("nightly/state.json")["format_version"] == night["format_version"] == 2


def make_newer(path):
    match path.suffix:
        case ".json":
            path.write_text(json.dumps({"format_version": 99, "unheard_of": 1}))
        case ".toml":
            path.write_text("format_version = 99\nunheard_of = 1")
        case ".sqlite":
            with closing(sqlite3.connect(path)) as database:
                database.execute("PRAGMA user_version = 99")
        case ".safetensors":
            with safe_open(path, "pt") as file:
                metadata = file.metadata() | {"format_version": "99"}
            save_file({key: one.clone() for key, one in load_file(path).items()}, path, metadata)
        case ".parquet":
            pl.DataFrame({"unheard_of": [1]}).write_parquet(path, metadata={"format_version": "99"})
            checksums = saved(listing := path.with_name("checksums.json"))
            checksums["files"][path.name] = digest_files([path])
            listing.write_text(json.dumps(checksums))


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("ranked/store.sqlite", RANK_AGAIN),
        ("ranked/rank.toml", RANK_AGAIN),
        ("cache/features.sqlite", EMBED),
        ("pack/pack.json", RANK_PACK),
        ("pack/checksums.json", RANK_PACK),
        ("pack/battles.parquet", RANK_PACK),
        ("pack/votes.parquet", RANK_PACK),
        ("signals-pack/peers.parquet", RANK_SIGNALS),
        ("compared/compare.toml", COMPARE_AGAIN),
        ("light/card.json", "score few-answers.csv --judge light"),
        ("tuned/card.json", "score few-answers.csv --judge tuned"),
        ("interrupted/fine-tuning.json", RESUME),
        ("interrupted/checkpoints/last.safetensors", RESUME),
        ("nightly/state.json", NEXT_NIGHT),
        ("nightly.toml", NEXT_NIGHT),
    ],
)
def test_a_newer_format_is_refused_and_left_as_it_is(run, needs, file, line):
    needs(file)
    assert Path(file).is_file()
    make_newer(Path(file))
    content = Path(file).read_bytes()
    error = run(line).error
    assert all(part in error for part in (file, "format 99", "Upgrade AutoEval"))
    assert Path(file).read_bytes() == content


def test_a_newer_result_is_refused(capsys):
    for name, kind in RECORDS.items():
        make_newer(path := Path(f"newer-{name}.json"))
        with pytest.raises(InputError, match="format 99"):
            read_record(kind, path)
    assert "format 99" in command(capsys, "report", "newer-ranking.json", "--out", "site").error


def test_a_setting_of_a_later_release_is_not_called_damage(run):
    card = saved("light/card.json")
    card["settings"]["unheard_of"] = 1
    Path("light/card.json").write_text(json.dumps(card))
    error = run("score few-answers.csv --judge light").error
    assert all(part in error for part in ("unheard_of", "Upgrade AutoEval"))
