"""Kills, Ctrl-C, full disks, damaged stores and changed models, through the commands."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
from safetensors.numpy import save_file

from autoeval.data.images import image_bytes, image_part, image_path
from autoeval.errors import RunError
from autoeval.judges.generative.readout import GenerativeJudge
from autoeval.judges.opening import open_judge
from autoeval.models.causal import CausalModel
from autoeval.models.weights import find_weights
from autoeval.runtime import files
from autoeval.runtime.store import DAMAGED_FILE, cache_path, computed_once
from data_schemas.finetune import FineTuneSettings
from data_schemas.judges import JudgeSettings
from pipelines.commands import pack as packing
from pipelines.run.run_folder import run_store
from rm_training import training
from rm_training.finetune import run as fine_tuning
from tests.support.command_line import command
from tests.support.loopback_server import CUT, Reply, completion, failure, serving
from tests.support.nightly_folder import NightlyFolder
from tests.support.pictures import drawing
from tests.support.ranking import api, varied
from tests.support.text_arenas import answers, battles, by_length, saved, strengths
from tests.support.tiny_chat_model import save_chat_model
from tests.support.tiny_reward_models import (
    planted_battles,
    save_tiny_model,
    training_set,
    weight_gap,
)

VOTES = battles(300, models=strengths(4), respond=by_length)
PAGE = 4096


@pytest.fixture
def server():
    with serving(varied) as running:
        yield running


@pytest.fixture
def run(tmp_path, capsys, server):
    """Runs a command on small inputs. Each `variant` gives another result."""

    def arguments(verb, variant=0, out=tmp_path / "out"):
        votes = VOTES.head(VOTES.height - 20 * variant)
        table = answers(votes, 0.5, by_length) if verb == "score" else votes
        judge = (
            "python:tests.pipelines.commands.test_faults:by_size" if verb == "score" else "length"
        )
        options = {
            "rank": (*api(server), "--samples", 30, "--concurrency", 1),
            "backtest": ("--min-votes", 10),
        }.get(verb, ())
        options += () if verb == "train" else ("--judge", judge)
        options += ("--work", tmp_path / "work") if verb == "pack" else ()
        source = saved(table, tmp_path / f"{verb}-{variant}.parquet")
        return [verb, source, *options, "--out", out, "--json"]

    def run(*given, **more):
        return command(capsys, *arguments(*given, **more))

    run.arguments, run.out = arguments, tmp_path / "out"
    return run


def by_size(chats):
    return [len(chat[-1]["content"]) / 100 for chat in chats]


by_size.version = "1"


def results_in(folder):
    kept = (".json", ".parquet", ".html", ".csv", ".md", ".safetensors")
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.suffix in kept}


@contextmanager
def kills_at_every_step(folder, scratch):
    """Copies of the folder as a kill would leave it, before each file is moved or removed."""
    copies = []

    def after_a_copy(step):
        def copying(path, *arguments, **options):
            if path.absolute().is_relative_to(folder):
                copies.append(shutil.copytree(folder, scratch / f"killed-{len(copies)}"))
            return step(path, *arguments, **options)

        return copying

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, after_a_copy(getattr(Path, name)))
        yield copies


@contextmanager
def disk_full_at(size):
    """The system itself refuses to let any file grow past `size`."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def no_room_for(name):
    replacing = files.replacing

    @contextmanager
    def cramped(path, **options):
        size = 10 if path.name == name else resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        with replacing(path, **options) as scratch, disk_full_at(size):
            yield scratch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "replacing", cramped)
        yield


def start(arguments, **streams):
    return subprocess.Popen(
        [sys.executable, "-m", "pipelines", *map(str, arguments)],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job, which a test run may be, ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **streams,
    )


@pytest.mark.parametrize("verb", ["rank", "backtest", "bench", "score"])
def test_a_kill_leaves_the_results_of_one_run_and_no_scraps(run, tmp_path, verb):
    assert run(verb).status == 0
    old = results_in(run.out)
    with kills_at_every_step(run.out, tmp_path) as copies:
        assert run(verb, 1).status == 0
    new = results_in(run.out)
    assert old != new
    for left in map(results_in, copies):
        assert left.items() <= old.items() or left.items() <= new.items()
        assert left in (old, new) or not any(name.endswith(".json") for name in left)
    assert list(copies[-1].glob(".*.partial"))
    assert run(verb, 1, out=copies[-1]).status == 0
    assert results_in(copies[-1]).keys() == new.keys()
    assert not list(copies[-1].glob(".*.partial"))


def test_a_killed_training_leaves_no_model_and_then_gives_the_same_one(run, tmp_path):
    with kills_at_every_step(run.out, tmp_path) as copies:
        checksum = run("train").json["checksum"]
    for copy in {frozenset(results_in(copy)): copy for copy in copies}.values():
        assert run("train", out=copy).json["checksum"] == checksum
        assert (copy / "train.toml").exists()


@pytest.fixture
def night(tmp_path, capsys, server):
    target = {"model": "api:new", "base_url": server.url}
    folder = NightlyFolder(tmp_path / "n", capsys, judge="length", samples=30, targets=[target])
    folder.add("first", VOTES.head(250))
    assert folder.run().status == 0
    folder.add("second", VOTES.tail(50))
    return folder


def test_a_killed_night_leaves_every_published_file_and_the_next_mends_them(night, tmp_path):
    old = results_in(night.out / "published")
    with kills_at_every_step(night.out, tmp_path) as copies:
        assert night.run(1).status == 0
    new, models = results_in(night.out / "published"), night.published["models"]
    for copy in copies:
        left = results_in(copy / "published")
        assert all(left[name] in (old[name], new[name]) for name in old)
    for copy in (copies[0], copies[-1]):
        night.settings["out"] = str(copy)
        assert night.run(1).json["models"] == models
        assert results_in(copy / "published")["board.csv"] == new["board.csv"]
        assert not list(copy.rglob("*.partial"))


def test_ctrl_c_does_not_wait_for_a_request(run, server):
    stalled, over = threading.Event(), threading.Event()

    def stall_after_ten(request):
        if len(server.requests) <= 10:
            return varied(request)
        stalled.set()
        return over.wait() and CUT

    server.respond = stall_after_ten
    with start(run.arguments("rank"), stdout=subprocess.PIPE) as child:
        try:
            assert stalled.wait(120)
            child.send_signal(signal.SIGINT)
            out, err = child.communicate(timeout=120)
        finally:
            over.set()
            child.kill()
    assert (child.returncode, out, results_in(run.out)) == (130, "", {})
    assert err.splitlines()[-1].startswith("Interrupted.")
    assert "Traceback" not in err
    server.respond, server.requests = varied, []
    assert run("rank").status == 0
    assert len(server.requests) < 30


@pytest.mark.parametrize(
    ("verb", "name"),
    [
        ("rank", "soft-votes.parquet"),
        ("rank", "ranking.json"),
        ("rank", "report.html"),
        ("backtest", "board.csv"),
        ("bench", "bench.json"),
        ("score", "rewards.json"),
        ("pack", "votes.parquet"),
        ("train", "card.json"),
    ],
)
def test_a_full_disk_is_one_error_and_changes_no_result(run, server, verb, name):
    if verb not in ("pack", "train"):
        assert run(verb).status == 0
    old = results_in(run.out)
    with no_room_for(name):
        error = run(verb, 1).error
    assert f"{name} cannot be written (File too large)" in error
    if verb == "train":  # the card is written last, and a folder without one is no model
        assert not (run.out / "card.json").exists()
    else:
        assert results_in(run.out) == old
    assert not list(run.out.parent.rglob("*.partial"))
    server.requests = []
    assert (run(verb, 1).status, server.requests) == (0, [])


def test_a_full_disk_under_the_store_keeps_what_it_held(run, server, tmp_path):
    whole = run("rank", out=tmp_path / "unbroken").json["models"]
    server.requests = []
    with disk_full_at(750_000):  # past the sketches, and among the answers
        error = run("rank").error
    assert "store.sqlite cannot be used" in error
    assert "room" in error
    server.requests = []
    assert run("rank").json["models"] == whole
    assert 0 < len(server.requests) < 30


def test_a_full_disk_under_safetensors_is_named(tmp_path):
    with (
        pytest.raises(RunError, match=r"last\.safetensors cannot be written"),
        files.replacing(tmp_path / "last.safetensors") as scratch,
        disk_full_at(10),
    ):
        save_file({"weights": np.zeros(99)}, scratch)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_under_a_fine_tuning_is_one_error_and_it_resumes(run, capsys, tmp_path):
    backbone = save_tiny_model(tmp_path / "base", "llama")
    options = ("--backbone", backbone, "--max-steps", 1, "--max-length", 16)
    arguments = [*run.arguments("train"), *options]
    with disk_full_at(150_000):
        assert "out/checkpoints" in command(capsys, *arguments).error
    assert command(capsys, *arguments).json["fine_tuned"]["steps"] == 1


def test_a_full_disk_under_the_output_is_one_error(run, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with Path("/dev/full").open("w") as full, start(run.arguments("bench"), stdout=full) as child:
        err = child.communicate()[1]
    assert child.returncode == 2
    assert err.splitlines()[-1].startswith("Error: The output cannot be written (No space left")


def test_a_file_is_on_disk_before_it_takes_the_old_ones_place(tmp_path, monkeypatch):
    path, synced = tmp_path / "state.json", []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file), path.exists())))
    files.write_bytes(b"{}", path)
    assert [(stat.st_ino, there) for stat, there in synced] == [
        (path.stat().st_ino, False),
        (tmp_path.stat().st_ino, True),
    ]


def change(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new, 1))


@pytest.mark.parametrize("byte", [b"y", b"\xff", b'"'])
def test_a_changed_byte_in_a_response_is_asked_again(run, server, byte):
    models = run("rank").json["models"]
    change(run.out / "store.sqlite", b'"text":"x', b'"text":"' + byte)
    server.requests = []
    again = run("rank")
    assert (again.json["models"], len(server.requests)) == (models, 1)
    assert "1 damaged result." in again.err


def test_a_changed_digit_in_a_reward_is_scored_again(run):
    rewards = run("score").json
    change(run.out / "store.sqlite", b'{"reward": 2.', b'{"reward": 9.')
    assert run("score").json == rewards


def test_a_changed_feature_or_image_in_the_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOEVAL_CACHE", str(tmp_path))
    vector = np.arange(8, dtype="<f4")

    def feature():
        return computed_once({}, {"key": vector}, list, "")["key"]

    feature()
    change(cache_path(), vector.tobytes(), vector[::-1].tobytes())
    assert feature().tolist() == vector.tolist()
    picture = drawing(np.random.default_rng(0), 0)
    image_path(image_part(picture)).write_bytes(picture[::-1])
    assert image_bytes(image_part(picture)) == picture


@pytest.mark.parametrize(
    ("damage", "least_kept"),
    [
        (lambda content: content[: len(content) // 2], 100),
        (lambda content: content[: 20 * PAGE] + b"\xab" * 3 * PAGE + content[23 * PAGE :], 350),
        (lambda content: b"not a database " * 999, 0),
    ],
    ids=["cut short", "overwritten in the middle", "garbage"],
)
def test_what_is_sound_in_a_damaged_store_is_kept(tmp_path, damage, least_kept):
    values = {str(number): f"{number} " * 200 for number in range(400)}
    with run_store(tmp_path) as store:
        store.namespace({}, str).put(values)
    damaged = damage((path := tmp_path / "store.sqlite").read_bytes())
    path.write_bytes(damaged)
    with pytest.raises(RunError, match="was damaged"), run_store(tmp_path) as store:
        store.namespace({}, str).get(values)
    with run_store(tmp_path) as store:
        kept = store.namespace({}, str).get(values)
    assert kept.items() <= values.items()
    assert len(kept) >= least_kept
    assert (tmp_path / DAMAGED_FILE).read_bytes() == damaged


def test_no_damage_to_a_store_gives_a_wrong_value_or_lasts(tmp_path):
    values = {f"{number:032}": f"{number} " * 40 for number in range(100)}
    with run_store(tmp_path) as store:
        store.namespace({}, str).put(values)
    sound, random = np.fromfile(tmp_path / "store.sqlite", np.uint8), np.random.default_rng(0)

    def resume(folder):
        with run_store(folder) as store:
            namespace = store.namespace({}, str)
            kept = namespace.get(values)
            assert kept.items() <= values.items()
            namespace.put({key: value for key, value in values.items() if key not in kept})

    for trial in range(30):
        content, folder = sound.copy(), tmp_path / str(trial)
        content[random.integers(100, len(content), 12)] ^= 1 << random.integers(8, dtype=np.uint8)
        folder.mkdir()
        content.tofile(folder / "store.sqlite")
        stops = 0
        for _ in range(4):  # some damage shows only after a write
            try:
                resume(folder)
            except RunError:
                stops += 1
        assert stops <= 1


def test_a_damaged_store_stops_a_night_before_it_publishes_and_the_next_goes_on(night):
    before = night.published
    (night.out / "store.sqlite").write_bytes(b"not a database " * 999)
    assert "Run again" in night.run(1).error
    assert night.published == before
    assert night.run(1).status == 0
    (night.path / "votes/second.parquet").unlink()
    assert night.run(2).status == 0
    assert not (night.out / DAMAGED_FILE).exists()  # it may hold the deleted votes' text


def test_a_second_training_cannot_mix_its_weights_into_the_first(run, monkeypatch):
    evaluate, refusals = training.evaluate, []

    def with_a_rival(*arguments):
        monkeypatch.undo()
        refusals.append(run("train", 1).error)
        return evaluate(*arguments)

    monkeypatch.setattr(training, "evaluate", with_a_rival)
    assert run("train").status == 0
    assert "Another run is using" in refusals[0]


def test_of_two_packs_for_one_folder_the_first_stays_whole(run, monkeypatch, capsys, tmp_path):
    save_pack, first = packing.save_pack, {}

    def after_a_rival(*arguments):
        monkeypatch.undo()
        assert run("pack", 1).status == 0
        first.update(results_in(run.out))
        save_pack(*arguments)

    monkeypatch.setattr(packing, "save_pack", after_a_rival)
    assert "not an empty folder" in run("pack").error
    assert results_in(run.out) == first


@pytest.mark.parametrize(
    ("fault", "words", "most_requests"),
    [
        (failure(401, "Bad key"), "wants a key", 8),
        (failure(503, "Queue full"), "Queue full", 5 * 30),
        (Reply("<html>Gateway</html>"), "not a chat completion", 30),
        (completion(None), "status empty", 30),
    ],
)
def test_a_failing_judge_publishes_nothing_and_is_asked_again(
    run, server, capsys, monkeypatch, fault, words, most_requests
):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    judge = ("--judge", "api:j", "--judge-base-url", server.url)
    source = saved(VOTES.head(15), run.out.with_suffix(".parquet"))
    arguments = ("bench", source, *judge, "--out", run.out, "--json")
    server.respond = lambda _: fault
    assert words in command(capsys, *arguments).error
    assert results_in(run.out) == {}
    assert len(server.requests) <= most_requests
    server.respond = lambda _: completion("[[A]]")
    assert command(capsys, *arguments).status == 0


def test_a_judges_prompt_is_read_once_and_a_changed_one_is_another_judge(tmp_path, server):
    model, prompt = save_chat_model(tmp_path / "model"), tmp_path / "prompt.txt"
    settings = {
        f"llm:{model}": JudgeSettings(prompt=str(prompt), readout="verdict_ab"),
        "api:j": JudgeSettings(prompt=str(prompt), base_url=server.url),
    }
    for name, own in settings.items():
        prompt.write_text("First {conversation} {answer_a} {answer_b}")
        first = open_judge(name, settings=own)
        prompt.write_text("Second {conversation} {answer_a} {answer_b}")
        assert open_judge(name, settings=own).identity != first.identity
    running = GenerativeJudge(CausalModel(str(model)), settings[f"llm:{model}"])
    prompt.write_text("Third {conversation} {answer_a} {answer_b}")
    assert running.prompt("verdict_ab").startswith("Second")


@pytest.mark.parametrize(
    ("name", "counts"),
    [("consolidated.00.pth", True), ("model.gguf", True), ("optimizer.pt", False)],
)
def test_a_folders_version_follows_weights_of_any_format(tmp_path, name, counts):
    (tmp_path / "config.json").write_text("{}")
    versions = set()
    for content in ("old", "new"):
        (tmp_path / name).write_text(content)
        versions.add(find_weights(str(tmp_path), "config.json").version)
    assert len(versions) == 1 + counts


@pytest.fixture
def branch(tmp_path, monkeypatch):
    """lab/model in the hub's offline cache. Gives a function that moves its main branch."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--lab--model"

    def move(letter, **changes):
        folder = save_tiny_model(repository / "snapshots" / (letter * 40), "llama", 1, **changes)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(letter * 40)
        return folder

    move("a")
    return move


def test_a_branch_that_moved_is_scored_again(branch, tmp_path, capsys):
    source = saved(answers(VOTES.head(3), 0), tmp_path / "answers.parquet")

    def rewards(*options):
        judge = ("--judge", "rm:lab/model", "--out", tmp_path / "out", "--json", *options)
        return command(capsys, "score", source, *judge).json["rewards"]

    first = rewards()
    branch("b", initializer_range=0.5)
    assert rewards() != first
    assert rewards("--judge-revision", "a" * 40) == first


def test_a_branch_that_moves_during_a_fine_tuning_does_not_reach_the_model(
    branch, tmp_path, monkeypatch
):
    began_on, export = branch("a"), fine_tuning._export

    def after_a_move(*arguments):
        branch("b", initializer_range=0.5)
        export(*arguments)

    monkeypatch.setattr(fine_tuning, "_export", after_a_move)
    settings = FineTuneSettings(max_steps=1, tuning="head")
    fine_tuning.fine_tune(training_set(planted_battles(20)), "lab/model", settings, tmp_path, 0)
    assert weight_gap(Path(began_on), tmp_path) < 0.1
