"""A Ray cluster of two nodes. As a module, this file is what the nodes and the driver run."""

import json
import secrets
import signal
import sys
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest

from tests.support import unavailable
from tests.support.machines import Machine, free_port

PROGRAM = ("-m", "tests.autoeval.runtime.test_nodes")
SAMPLES = 150


def run_node(name, port):
    """`ray start` refuses to stay on loopback, and its head asks cloud metadata servers."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    head = name == "head"
    place = {"gcs_server_port": int(port)} if head else {"gcs_address": f"127.0.0.1:{port}"}
    parameters = RayParams(
        **place,
        node_ip_address="127.0.0.1",
        num_cpus=1,
        num_gpus=0,
        resources={"TPU": 0},  # looking for one ends in a query to Google's metadata server
        object_store_memory=2**27,
        include_dashboard=False,
        no_monitor=True,
        temp_dir=str(Path.cwd()),
    )
    with patch.object(Node, "start_api_server"):
        _node = Node(parameters, head=head)
    Path("up").touch()
    signal.pause()


def run_driver(diary, *arguments):
    from pipelines.cli import main
    from tests.support.watched_models import NodeDiary, WatchedScorer, WatchedTarget

    diary = NodeDiary(Path(diary), company=2, tries=1)
    target, scorer = partial(WatchedTarget, diary), partial(WatchedScorer, diary)
    with (
        patch("autoeval.targets.transformers_model.TransformersTarget", target),
        patch("autoeval.judges.neural.pretrained.TransformerScorer", scorer),
    ):
        main(list(arguments))


@pytest.mark.slow
def test_rank_runs_on_two_nodes_and_gives_the_same_score_when_one_is_killed(
    tmp_path, capsys, monkeypatch
):
    if not find_spec("ray"):
        unavailable("needs the extra ray")
    # Late, as a node would otherwise import torch.
    import polars as pl
    from polars.testing import assert_frame_equal

    from tests.support.command_line import command
    from tests.support.text_arenas import battles, saved, strengths
    from tests.support.tiny_chat_model import save_chat_model
    from tests.support.tiny_reward_models import save_tiny_model
    from tests.support.watched_models import Diary

    save_chat_model(tmp_path / "chat")
    save_tiny_model(tmp_path / "reward", "qwen3", labels=1)
    saved(battles(400, models=strengths(6)), tmp_path / "votes.parquet")
    rank = (
        f"rank votes.parquet --target hf:chat --judge rm:reward --samples {SAMPLES} --min-votes 20 "
        "--calibration-samples 40 --max-tokens 40 --temperature 1"
    ).split()
    monkeypatch.chdir(tmp_path)
    expected = command(capsys, *rank, "--out", "alone", "--json").json

    diary, port = Diary(tmp_path / "diary"), free_port()
    diary.folder.mkdir()
    cluster = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,  # which keeps Ray on loopback
        "RAY_USAGE_STATS_ENABLED": 0,
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    with ExitStack() as stack:
        nodes = {}
        for name in ("head", "second"):
            folder = Path(stack.enter_context(TemporaryDirectory()))  # short, to hold sockets
            node = Machine(folder, *PROGRAM, "node", name, port, NODE=name, **cluster)
            nodes[name] = stack.enter_context(node)
            node.wait_for(folder / "up")
        arguments = ("driver", diary.folder, *rank, "--workers", 2, "--out", "shared")
        driver = Machine(tmp_path, *PROGRAM, *arguments, RAY_ADDRESS=f"127.0.0.1:{port}", **cluster)
        stack.enter_context(driver).wait_for(diary.folder / "stalled")
        assert 0 < diary.read("answers").total() < SAMPLES
        nodes["second"].kill()
        assert driver.status == 0, driver.output

    assert diary.read("scores by node").keys() == {"head", "second"}
    assert diary.read("answers by node").keys() == {"head", "second"}
    assert "1 of the 2 workers" in driver.output
    found = json.loads((tmp_path / "shared/ranking.json").read_text())
    assert found["usage"] == expected["usage"]
    ours, theirs = (
        {row["model"]: row for row in one["models"]}["chat"] for one in (found, expected)
    )
    assert ours["informed"]
    assert ours["arena"] == pytest.approx(theirs["arena"], abs=1e-3)
    for field in ("score", "low", "high"):
        assert ours[field] == pytest.approx(theirs[field], abs=1e-3)
    votes, alone = (pl.read_parquet(f"{out}/soft-votes.parquet") for out in ("shared", "alone"))
    assert votes["vote"].n_unique() > 20
    assert_frame_equal(votes, alone, abs_tol=1e-6, rel_tol=0)


if __name__ == "__main__":
    {"node": run_node, "driver": run_driver}[sys.argv[1]](*sys.argv[2:])
