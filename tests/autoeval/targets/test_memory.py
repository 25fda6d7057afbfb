"""A target whose memory runs out goes on with smaller batches, and the same answers."""

from functools import wraps

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM

from autoeval.errors import RunError
from tests.support.tiny_chat_model import ask, save_chat_model

PROMPTS = [f"Question {number}{'?' * number}" for number in range(7)]
FAULTS = [
    torch.OutOfMemoryError("CUDA out of memory"),
    RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_chat_model(tmp_path_factory.mktemp("chat"))


def fail_midway(monkeypatch, most_rows, fault):
    """As a growing cache does: after some tokens have been sampled."""
    forward, steps = LlamaForCausalLM.forward, []

    @wraps(forward)
    def limited(self, input_ids, **options):
        steps[:] = [*steps, 1] if input_ids.shape[1] == 1 else []
        if len(input_ids) > most_rows and len(steps) == 3:
            raise fault
        return forward(self, input_ids, **options)

    monkeypatch.setattr(LlamaForCausalLM, "forward", limited)


@pytest.mark.parametrize(("fault", "in_memory"), [*zip(FAULTS, (False, True, False), strict=True)])
def test_sampled_answers_outlive_a_halved_batch(folder, monkeypatch, capsys, fault, in_memory):
    model = f"hf:{folder}"
    if in_memory:
        model = tuple(
            kind.from_pretrained(folder) for kind in (AutoModelForCausalLM, AutoTokenizer)
        )
    expected = ask(model, PROMPTS, max_tokens=8, temperature=1.5, name=f"It{id(fault)}")
    assert f"It{id(fault)} runs on the CPU in float32." in capsys.readouterr().err
    fail_midway(monkeypatch, 2, fault)
    assert ask(model, PROMPTS, max_tokens=8, temperature=1.5) == expected
    said = [line for line in capsys.readouterr().err.splitlines() if "Out of memory" in line]
    assert said == [f"Out of memory: going on with batches of {size}." for size in (3, 1)]


def test_only_a_batch_of_one_stops(folder, monkeypatch):
    fail_midway(monkeypatch, 0, FAULTS[0])
    with pytest.raises(RunError, match="even for one prompt at a time"):
        ask(f"hf:{folder}", PROMPTS, max_tokens=8)


def test_another_fault_is_not_taken_for_a_lack_of_memory(folder, monkeypatch):
    fail_midway(monkeypatch, 2, RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match="shapes differ"):
        ask(f"hf:{folder}", PROMPTS, max_tokens=8)
