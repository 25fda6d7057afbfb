"""Where models run, and what is said about it."""

import pytest
import torch

from autoeval.models import devices
from autoeval.models.devices import announce_device


@pytest.fixture(autouse=True)
def _nothing_said_and_no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "_announced", set())
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)


def test_a_device_is_named_once_and_so_is_the_cause(capsys):
    for what in ("One", "One", "Two"):
        announce_device(what, torch.device("cpu"), torch.float32)
    announce_device("Three", "cuda:0")
    first, *others = capsys.readouterr().err.splitlines()
    assert first.startswith("One runs on the CPU in float32. No GPU is used: ")
    assert others == ["Two runs on the CPU in float32.", "Three runs on cuda:0."]


@pytest.mark.parametrize(
    ("built", "visible", "words"),
    [
        (False, None, ["built without CUDA", "pytorch.org"]),
        (True, "", ["CUDA_VISIBLE_DEVICES='' hides", "Unset it"]),
        (True, None, ["driver is too old", "nvidia-smi"]),
        (True, "7", ["nvidia-smi", "CUDA_VISIBLE_DEVICES='7'"]),
    ],
)
def test_a_fall_back_to_the_cpu_gives_cause_and_fix(built, visible, words, monkeypatch, capsys):
    def fail():
        raise RuntimeError("The driver is too old")

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "init", fail)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    announce_device("It", "cpu")
    said = capsys.readouterr().err
    assert [word for word in words if word not in said] == []


def test_a_cpu_that_was_chosen_needs_no_excuse(monkeypatch, capsys):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    announce_device("It", "cpu")
    assert capsys.readouterr().err == "It runs on the CPU.\n"
