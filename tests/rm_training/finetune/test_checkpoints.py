import gzip
import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from autoeval.errors import InputError
from data_schemas.finetune import Progress
from rm_training.finetune.checkpoints import Checkpoints
from tests.support import ROOT

PROGRESS = Progress(step=3, best_step=3, best_loss=0.5)


def untrained(device="cpu", fused=True):
    weights = {
        name: torch.nn.Parameter(torch.ones(shape, device=device))
        for name, shape in (("matrix", (3, 2)), ("unused", 1), ("scale", ()))
    }
    groups = [{"params": [weight]} for weight in reversed(weights.values())]
    return weights, torch.optim.AdamW(groups, fused=fused)


@pytest.fixture
def saved(tmp_path):
    weights, optimiser = untrained()
    (weights["matrix"].sum() - weights["scale"]).backward()
    optimiser.step()
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(weights, optimiser, PROGRESS)
    return checkpoints


@pytest.mark.parametrize(("fused", "step_on"), [(True, "meta"), (None, "cpu")])
def test_resumed_state_is_on_the_device_where_the_optimiser_would_make_it(saved, fused, step_on):
    """`meta` is the one device but the CPU that every machine has."""
    weights, optimiser = untrained("meta", fused)
    assert saved.resume(weights, optimiser) == PROGRESS
    assert weights["unused"] not in optimiser.state
    for weight in (weights["matrix"], weights["scale"]):
        state = optimiser.state[weight]
        places = {key: value.device.type for key, value in state.items()}
        assert places == {"step": step_on, "exp_avg": "meta", "exp_avg_sq": "meta"}
        assert state["exp_avg"].shape == weight.shape


@pytest.mark.parametrize("name", ["last.safetensors", "best-3.safetensors"])
def test_any_changed_byte_is_refused_before_training_goes_on(saved, tmp_path, name):
    path, fresh = tmp_path / name, untrained()
    sound = path.read_bytes()
    for at, byte in enumerate(sound):
        for other in {byte ^ 1, ord("1")} - {byte}:  # the second makes it claim the first format
            path.write_bytes(sound[:at] + bytes([other]) + sound[at + 1 :])
            with pytest.raises(InputError, match=rf"{name} (is .*damaged.*Restore|has format 3)"):
                saved.resume(*fresh)
    path.write_bytes(sound)
    assert saved.resume(*fresh) == PROGRESS


def test_a_released_checkpoint_opens_and_its_successor_has_a_checksum(tmp_path):
    shutil.copytree(ROOT / "tests/released/0.1.0/interrupted/checkpoints", tmp_path / "old")
    checkpoints = Checkpoints(tmp_path / "old")
    packed = checkpoints.last.with_suffix(".safetensors.gz")
    checkpoints.last.write_bytes(gzip.decompress(packed.read_bytes()))
    before = {key: value.clone() for key, value in load_file(checkpoints.last).items()}
    weights = {key: torch.nn.Parameter(0 * one) for key, one in before.items() if "/" not in key}
    optimiser = torch.optim.AdamW(weights.values())

    checkpoints.save(weights, optimiser, checkpoints.resume(weights, optimiser))
    torch.testing.assert_close(load_file(checkpoints.last), before, rtol=0, atol=0)
    with safe_open(checkpoints.last, "pt") as file:
        assert (file.metadata()["format_version"], len(file.metadata()["checksum"])) == ("2", 32)
