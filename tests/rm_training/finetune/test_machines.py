"""Two machines of `accelerate launch`. As a module, this file is the program that they run."""

import gc
import os
import sys
import time
from contextlib import ExitStack, redirect_stderr, suppress
from pathlib import Path

import pytest

from pipelines.cli import main
from rm_training.finetune import checkpoints
from tests.support.machines import Machine, free_port
from tests.support.text_arenas import battles, saved
from tests.support.tiny_reward_models import save_tiny_model, weight_gap

pytestmark = pytest.mark.slow

CONFIG = """
[fine_tune]
batch_size = 8
max_steps = 9
checkpoint_every = 3
patience = 9
learning_rate = 1e-3
distribution = "{}"
"""


def training(root, out, *options, votes="votes", config="ddp"):
    files = root / f"{votes}.parquet", "--config", root / f"{config}.toml"
    return list(map(str, ("train", *files, "--backbone", root / "base", "--out", out, *options)))


def run_in_turn(root, rank):
    """One launch for all runs, since starting processes takes longer than training."""
    Path("local-rank").write_text(os.environ["LOCAL_RANK"])
    runs = {
        "unshared": training(root, "unshared"),
        "votes": training(root, root / "votes", votes=("votes", "fewer")[rank]),
        "settings": training(root, root / "settings", "--batch-size", (8, 4)[rank]),
        "ddp": training(root, root / "ddp"),
        "fsdp": training(root, root / "fsdp", config="fsdp"),
    }
    for name, arguments in runs.items():
        with Path(f"{name}.txt").open("w") as said, redirect_stderr(said), suppress(SystemExit):
            main(arguments)
    save = checkpoints.Checkpoints.save

    def stalling(self, weights, optimiser, progress):
        save(self, weights, optimiser, progress)
        if rank == 1 and progress.step == 6:
            Path("stalled").touch()
            time.sleep(3600)

    checkpoints.Checkpoints.save = stalling
    main(training(root, root / "killed"))


def launch(stack, root, *program):
    launcher = (
        "-m accelerate.commands.launch --multi_gpu --num_machines 2 --num_processes 2 "
        f"--main_process_ip 127.0.0.1 --main_process_port {free_port()} --machine_rank"
    ).split()
    return [
        stack.enter_context(Machine(root / f"machine-{rank}", *launcher, rank, "-m", *program))
        for rank in (0, 1)
    ]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("machines")
    save_tiny_model(root / "base", "qwen3")
    saved(votes := battles(200), root / "votes.parquet")
    saved(votes.head(190), root / "fewer.parquet")
    for distribution in ("ddp", "fsdp"):
        (root / f"{distribution}.toml").write_text(CONFIG.format(distribution))
    with pytest.raises(SystemExit, match="0"):
        main(training(root, root / "alone"))
    return root


@pytest.fixture(scope="module")
def survivor(root):
    """The main machine's status and output, after the other was killed in the last run."""
    with ExitStack() as stack:
        first, second = launch(stack, root, "tests.rm_training.finetune.test_machines", root)
        second.wait_for(root / "machine-1/stalled")
        second.kill()
        return first.status, first.output


@pytest.mark.parametrize("distribution", ["ddp", "fsdp"])
def test_two_machines_reach_the_weights_of_one_process(root, survivor, distribution):
    assert [path.read_text() for path in root.glob("machine-*/local-rank")] == ["0", "0"]
    assert "Each of 2 training processes" in (root / "machine-0/ddp.txt").read_text()
    assert weight_gap(root / "alone", root / distribution) < 1e-5


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ("unshared", "Training process 1 does not see the main process's files in unshared."),
        ("votes", "to process 1, the votes, their weights or their splits differ."),
        ("settings", "to process 1, batch_size was 8 and is 4."),
    ],
)
def test_machines_that_differ_are_refused_on_both(root, survivor, run, cause):
    for machine in ("machine-0", "machine-1"):
        assert cause in (root / machine / f"{run}.txt").read_text()
    assert not list(root.glob(f"**/{run}/**/*.safetensors"))


def test_a_killed_machine_stops_the_other_and_both_resume(root, survivor):
    status, output = survivor
    assert status != 0
    assert "Error: Another training process has stopped" in output
    assert not (root / "killed/config.json").exists()
    with ExitStack() as stack:
        first, second = launch(stack, root, "pipelines", *training(root, root / "killed"))
        assert (first.status, second.status) == (0, 0), first.output + second.output
    assert "Resuming after step 6 of 9" in first.output
    assert weight_gap(root / "alone", root / "killed") < 1e-5


def test_a_machine_without_the_votes_is_not_waited_for(root):
    (root / "machine-0").mkdir(exist_ok=True)
    saved(battles(200), root / "machine-0/own.parquet")
    verb, _, *options = training(root, root / "lacking")
    with ExitStack() as stack:
        first, second = launch(stack, root, "pipelines", verb, "own.parquet", *options)
        assert 0 not in (first.status, second.status)
    assert "Error: Another training process has stopped" in first.output
    assert "Error: own.parquet" in second.output


if __name__ == "__main__":
    gc.freeze()  # as conftest does
    run_in_turn(Path(sys.argv[1]), int(os.environ["RANK"]))
