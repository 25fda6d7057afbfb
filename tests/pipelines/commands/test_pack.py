import json
import shutil

import polars as pl
import pytest

import pipelines
from autoeval.errors import InputError
from data_schemas.placement import PackSettings, RankSettings
from tests.support.command_line import command
from tests.support.hub_stand_in import ARENA, COMMITS, stop
from tests.support.loopback_server import serving
from tests.support.ranking import api, bounds, row, varied
from tests.support.text_arenas import answers, battles, by_length, saved, strengths


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    """Votes, a pack of them with the default judge, and a new model's answers."""
    folder, votes = tmp_path_factory.mktemp("light"), battles(1400, models=strengths(7))
    source = saved(votes, folder / "votes.parquet")
    pipelines.pack([source], folder / "pack", work=folder / "work")
    return folder, f"--target=file:{saved(answers(votes, 0.3), folder / 'new.parquet')}"


@pytest.fixture
def pack(tmp_path, length_votes):
    source = saved(length_votes, tmp_path / "votes.parquet")
    settings = PackSettings(judge="length", samples=600)
    pipelines.pack([source], tmp_path / "pack", settings, tmp_path / "work")
    return tmp_path / "pack"


@pytest.fixture
def run(tmp_path, capsys):
    return lambda *arguments, out="run": command(
        capsys, "rank", *arguments, "--out", tmp_path / out, "--json"
    )


def assert_same_board(found, expected):
    assert [one["model"] for one in found["models"]] == [one["model"] for one in expected["models"]]
    for one, other in zip(found["models"], expected["models"], strict=True):
        assert bounds(one) == pytest.approx(bounds(other), abs=1e-6)
    assert bounds(row(found)["arena"]) == pytest.approx(bounds(row(expected)["arena"]), abs=1e-6)


def test_rank_from_a_moved_pack_equals_rank_from_the_votes(light, run, tmp_path):
    folder, target = light
    options = (target, "--samples", 200, "--anchor", "m2=1100")
    direct = run(folder / "votes.parquet", *options, out=folder / "work").json
    packed = run(shutil.copytree(folder / "pack", tmp_path / "moved"), *options).json
    assert_same_board(packed, direct)
    assert packed["targets"] == direct["targets"]
    assert packed["targets"][0]["calibration"]["skilled"]


def test_a_pack_keeps_its_style_control(run, recorded, length_votes, tmp_path, capsys):
    votes = battles(1600).with_columns(
        pl.col("response_a") + pl.lit(" etc").repeat_by(pl.int_range(1600) % 9).list.join("")
    )
    source, target = saved(votes, tmp_path / "styled.parquet"), recorded("new", 0, votes)
    options = ("--judge", "random", "--style-control", "--cluster", "prompt")
    folders = ("--out", tmp_path / "pack", "--work", tmp_path / "work")
    assert "Packed 1,600 battles" in command(capsys, "pack", source, *options, *folders).out
    assert_same_board(run(tmp_path / "pack", *target).json, run(source, *options, *target).json)


def test_a_different_judge_or_setting_is_refused(light, run, tmp_path):
    folder, target = light
    assert "different one" in run(folder / "pack", target, "--judge", "length").error
    assert "style_control = False" in run(folder / "pack", target, "--style-control").error
    assert "Name it alone" in run(folder / "pack", folder / "votes.parquet", target).error


@pytest.mark.parametrize(
    "name", ["pack.json", "battles.parquet", "votes.parquet", "light.safetensors"]
)
def test_a_changed_or_missing_file_is_refused(light, run, tmp_path, name):
    copy = shutil.copytree(light[0] / "pack", tmp_path / "copy")
    (copy / name).write_bytes((copy / name).read_bytes() + b" ")
    assert f"{name} is missing, damaged or changed" in run(copy, light[1]).error
    (copy / name).unlink()
    assert name in run(copy, light[1]).error


def test_a_newer_pack_is_refused_and_none_is_overwritten(pack, run, recorded, tmp_path, capsys):
    again = command(capsys, "pack", tmp_path / "votes.parquet", "--out", pack)
    assert "not an empty folder" in again.error
    (pack / "pack.json").write_text('{"format_version": 3}')
    assert "Upgrade AutoEval" in run(pack, *recorded("new", 0)).error


def test_a_target_that_is_on_the_packs_board_does_not_meet_itself(pack, run, recorded, tmp_path):
    result = run(pack, *recorded("m3", 0)).json
    assert row(result, "m3")["source"] in ("mixed", "human")
    assert "m3" not in result["targets"][0]["calibration"]["incumbents"]
    assert "m3" not in pl.read_parquet(tmp_path / "run/soft-votes.parquet")["model_b"]


def test_a_split_run_equals_a_direct_one_and_reports_missing_and_unknown_ids(pack, run, tmp_path):
    with serving(varied) as server:
        direct = run(pack, *api(server), "--samples", 60).json
    export = ("--export-prompts", tmp_path / "prompts.jsonl", "--samples", 60)
    assert run(pack, *export).json["prompts"] == 60
    prompts = [json.loads(line) for line in (tmp_path / "prompts.jsonl").read_text().splitlines()]
    assert sorted(one["messages"][0]["content"] for one in prompts) == sorted(
        request.prompt for request in server.requests
    )
    said = {r.prompt: varied(r).body["choices"][0]["message"]["content"] for r in server.requests}
    returned = pl.DataFrame(prompts).select("prompt_id", response=pl.col("prompt").replace(said))
    returned.reverse().write_csv(tmp_path / "new.csv")
    target = ("--config", tmp_path / "run/rank.toml", "--target", f"file:{tmp_path / 'new.csv'}")
    assert_same_board(run(*target, out="split").json, direct)

    stray = pl.DataFrame({"prompt_id": ["autoeval-123"], "response": ["x"]})
    pl.concat([returned[3:], stray]).write_csv(tmp_path / "new.csv")
    result = run(*target, out="split").json
    assert result["targets"][0]["statuses"] == {"missing": 3, "ok": 57}
    warnings = " ".join(result["warnings"])
    assert returned["prompt_id"][0] in warnings
    assert "1 prompt ids are unknown or unused, such as autoeval-123" in warnings
    assert "settings of the export" in run(*target, "--samples", 500, out="split").error


def test_every_command_repeats_from_its_saved_config(pack, run, recorded, tmp_path, capsys):
    votes = tmp_path / "votes.parquet"
    first = run(pack, *recorded("new", 0.2), "--samples", 80, "--anchor", "m1=900").json
    assert run("--config", tmp_path / "run/rank.toml", out="again").json == first

    runs = {
        "backtest": (votes, "--judge", "length", "--samples", 50, "--seed", 3, "--ties", "drop"),
        "train": (saved(battles(100), tmp_path / "few.parquet"), "--reserve", 0.3),
    }
    for verb, options in runs.items():
        first = command(capsys, verb, *options, "--out", tmp_path / verb, "--json").json
        repeat = ("--config", tmp_path / verb / f"{verb}.toml", "--out", tmp_path / f"{verb}-again")
        assert command(capsys, verb, *repeat, "--json").json == first


def test_a_shortlist_says_what_it_can_and_cannot_tell(run, recorded, many_votes, tmp_path):
    pack, settings = tmp_path / "pack", PackSettings(judge="length", samples=600)
    pipelines.pack(many_votes, pack, settings, tmp_path / "work")
    strengths = {"good": 0.5, "twin": 0.51, "poor": -0.5}
    targets = [word for one in strengths.items() for word in recorded(*one, many_votes)]
    result = run(pack, *targets, "--top-k", 2, "--samples", 100).json
    chances = {one["model"]: one for one in result["shortlist"]["candidates"]}
    assert sum(one["p_best"] for one in chances.values()) == pytest.approx(1)
    assert chances["good"]["p_best"] == pytest.approx(
        0.5, abs=0.01
    )  # no vote tells it from its twin
    assert chances["poor"]["p_top_k"] < 0.01
    close, *wide = result["shortlist"]["gaps"]
    assert [gap["resolved"] for gap in (close, *wide)] == [False, True, True]
    # Near twins share their luck, so their gap is known better than either's score.
    assert close["high"] - close["low"] < 0.7 * (
        row(result, "good")["high"] - row(result, "good")["low"]
    )
    assert any("flattered" in text for text in result["warnings"])


def test_sampling_stops_when_more_would_not_narrow_the_interval(rank, recorded, length_votes):
    target = (*recorded("new", 0.2), "--samples", 3000)
    early, full = (row(rank(*target, *stop).json) for stop in (["--stop-early"], []))
    assert 50 < early["soft_votes"] < full["soft_votes"]
    assert early["high"] - early["low"] < 1.06 * (full["high"] - full["low"])
    few = row(rank(*recorded("new", 0.2), "--samples", 30).json)
    assert few["sampling_share"] > 0.9 > full["sampling_share"]


@pytest.mark.parametrize("path", ["", "/packs/v1"])
def test_a_pack_on_the_hub_ranks_as_its_folder_and_then_needs_no_hub(
    hub, pack, run, recorded, path
):
    shutil.copytree(pack, f"{hub.root / COMMITS['main']}{path}", dirs_exist_ok=True)
    target = recorded("new", 0.3)
    expected = run(pack, *target).json
    assert_same_board(run(ARENA + path, *target).json, expected)
    stop(hub)
    assert_same_board(run(ARENA + path, *target).json, expected)


def test_votes_on_the_hub_are_not_taken_for_a_pack(hub, run, recorded, length_votes):
    length_votes.write_parquet(hub.root / COMMITS["main"] / "votes.parquet")
    arguments = (f"{ARENA}/votes.parquet", "--judge", "length", *recorded("new", 0.3))
    expected = run(*arguments).json
    stop(hub)
    assert_same_board(run(*arguments).json, expected)


def test_a_changed_pack_on_the_hub_is_refused(hub, pack, run, recorded):
    shutil.copytree(pack, hub.root / COMMITS["main"] / "v1")
    (hub.root / COMMITS["main"] / "v1/votes.parquet").write_text("other")
    assert "checksum" in run(f"{ARENA}/v1", *recorded("new", 0.3)).error


def test_a_python_judge_needs_a_version_to_be_packed(tmp_path):
    def size(chats):
        calls.append(chats)
        return [len(chat[-1]["content"]) for chat in chats]

    votes, calls = battles(300, models=strengths(4), respond=by_length), []
    with pytest.raises(InputError, match=r'has no version.*version = "1"'):
        pipelines.pack(votes, tmp_path / "pack", PackSettings(judge=size), tmp_path / "work")
    assert (calls, list(tmp_path.iterdir())) == ([], [])

    size.version = 0
    pipelines.pack(votes, tmp_path / "pack", PackSettings(judge=size), tmp_path / "work")
    target = {"model": f"file:{saved(answers(votes, 0.3), tmp_path / 'new.parquet')}"}
    ranking = pipelines.rank(
        tmp_path / "pack", RankSettings(judge=size, targets=[target]), tmp_path / "run"
    )
    assert ranking.targets[0].statuses == {"ok": 300}
