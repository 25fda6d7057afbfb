"""llm: and dpo: on the real vLLM engine: `make test-vllm`."""

import multiprocessing
import os
import time
from contextlib import closing

import numpy as np
import pytest
import torch
from transformers import LlamaForCausalLM

from autoeval.data.conversations import exchange
from autoeval.errors import InputError, RunError
from autoeval.judges.opening import open_judge
from autoeval.models.tiny import tiny_causal_lm, tiny_config
from benchmarks.speed.generation import LOCAL_ONLY
from data_schemas.judges import JudgeSettings

pytestmark = pytest.mark.vllm

POSITIONS = 1024
ENGINE = {"dtype": "float32", "enforce_eager": True}
ITEMS = [("2 + 2?", "4"), ("2 + 2?", "5"), ("Hi", ""), ("Why?", "As </s> is"), ("Go", "on " * 999)]


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    for variable, value in LOCAL_ONLY.items():
        monkeypatch.setenv(variable, os.environ.get(variable, value))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, (_, tokenizer) = tmp_path_factory.mktemp("models"), tiny_causal_lm(0)
    sizes = {"hidden_size": 64, "max_position_embeddings": POSITIONS}
    for seed, name in enumerate(["policy", "reference"]):
        torch.manual_seed(seed)
        model = LlamaForCausalLM(tiny_config(len(tokenizer), initializer_range=0.2, **sizes))
        for part in (model, tokenizer):
            part.save_pretrained(folder / name)
    return folder


def on_both_engines(spec, **settings):
    """vLLM keeps one position for the token that it writes."""
    vllm = JudgeSettings(engine="vllm", engine_args=ENGINE, **settings)
    own = JudgeSettings(max_length=POSITIONS - 1, **settings)
    ours, theirs = (open_judge(spec, settings=each) for each in (vllm, own))
    assert ours.identity != theirs.identity
    return ours, theirs


def test_every_readout_is_that_of_transformers_however_unlikely_its_words(models, monkeypatch):
    judge, other = on_both_engines(f"llm:{models / 'policy'}")
    ours, theirs = judge.generative, other.generative
    question, labels = (
        theirs.question([exchange(*ITEMS[0])], "verdict"),
        theirs.label_ids("verdict"),
    )
    logits = theirs.causal.model(torch.tensor([question.ids])).logits[0, -1]
    assert (logits > logits[labels].min()).sum() > 20  # the most that vLLM lists by rank
    with closing(judge):
        for readout in theirs.readouts():
            items = [(*item, "Other") for item in ITEMS] if readout == "verdict_ab" else ITEMS
            found, expected = ours.score(items, readout), theirs.score(items, readout)
            print(f"\n{readout}: largest difference {abs(found - expected).max():.1e}")
            assert found == pytest.approx(expected, abs=2e-4)
            assert expected.std() > 0.01
        assert ours.causal.likeliest_next([question.ids]) == [logits.argmax()]
        assert judge.scorer.score([exchange(*item) for item in ITEMS]).cut.sum() == 1

        # As from an engine that passes over the request for these tokens.
        replies = ours.causal._replies
        monkeypatch.setattr(ours.causal, "_replies", lambda ids, **_: replies(ids, logprobs=20))
        with pytest.raises(RunError, match="no finite log-probability for token"):
            ours.score(ITEMS[:1])
    assert multiprocessing.active_children() == []
    assert "inspection" in other.abilities - judge.abilities


def test_a_policy_and_its_reference_give_the_rewards_of_transformers(models):
    ours, theirs = on_both_engines(f"dpo:{models / 'policy'}", reference=str(models / "reference"))
    conversations = [exchange(*item) for item in ITEMS]
    expected = theirs.scorer.score(conversations)
    with closing(ours):
        for _ in range(2):  # the second finds its prompts in vLLM's cache
            found = ours.scorer.score(conversations)
            assert found.rewards == pytest.approx(expected.rewards, rel=1e-4, abs=1e-3)
        closing_from = time.monotonic()
    assert time.monotonic() - closing_from < 60, "one engine waited for the other to end"
    assert multiprocessing.active_children() == []
    print(f"\nLargest difference in reward: {abs(found.rewards - expected.rewards).max():.1e}")
    assert np.std(expected.rewards) > 1
    assert found.cut.tolist() == expected.cut.tolist() == [False] * 4 + [True]


def test_logits_in_place_of_log_probabilities_are_refused(models):
    wrong = {"engine": "vllm", "engine_args": {"logprobs_mode": "raw_logits"}}
    settings = JudgeSettings(reference_free="sum", **wrong)
    with pytest.raises(InputError, match="Remove logprobs_mode"):
        open_judge(f"dpo:{models / 'policy'}", settings=settings)
