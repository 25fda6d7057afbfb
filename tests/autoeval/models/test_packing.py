import copy
import random

import numpy as np
import pytest
import torch
import transformers

from autoeval.errors import InputError, RunError
from autoeval.judges.neural.architectures import load_reward_model
from autoeval.judges.neural.int8 import Int8Linear
from autoeval.judges.neural.reward_model import Backbone
from autoeval.judges.neural.transformer import TransformerScorer
from autoeval.judges.opening import open_judge
from autoeval.models.causal import CausalModel
from autoeval.models.encoding import Inputs
from autoeval.models.packing import (
    PACKABLE,
    enable_packing,
    is_packing,
    pack,
    packed_batches,
    packed_rewards,
)
from benchmarks import gpu
from data_schemas.judges import JudgeSettings
from tests.support.tiny_reward_models import planted_pairs, save_tiny_model

CPU = torch.device("cpu")
SIDES = [side for pair in planted_pairs(12) for side in pair]


def branching_sequences():
    """Shared starts at several depths, a repeat, one that is another's start, and a lone token."""
    chance = random.Random(0)
    sequences = [[2], [3, 4, 5]]
    for _ in range(12):
        start = chance.choice(sequences)[: chance.randint(0, 20)]
        sequences.append(start + chance.choices(range(1, 30), k=chance.randint(1, 15)))
    return [*sequences, sequences[5], sequences[7][:-1]]


def tiny(kind, head, **changes):
    config = transformers.AutoConfig.for_model(
        kind,
        hidden_size=16,
        intermediate_size=16,
        head_dim=8,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        vocab_size=30,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=1,
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=8,
        num_labels=1,
        **({"sliding_window": 6} if kind in ("mistral", "gemma3_text") else {}),
        **(
            {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 2}
            if "qwen" in kind
            else {}
        ),
        **changes,
    )
    torch.manual_seed(0)
    return head.from_config(config).eval()


@pytest.fixture
def small_steps(monkeypatch):
    """Of the branching sequences, some then attend in steps, and the others in padded blocks."""
    monkeypatch.setattr("autoeval.models.packing._STEPPED_ON_CPU", range(12, 22))
    monkeypatch.setattr("autoeval.models.packing._STEP", 4)
    blocks = pack(branching_sequences(), CPU).blocks
    assert any(4 < block.asking < block.width for block in blocks)
    assert any(block.rows > 1 and block.width > 6 for block in blocks)


@pytest.mark.usefixtures("small_steps")
@pytest.mark.parametrize("kind", sorted(PACKABLE))
def test_packing_gives_the_rewards_and_gradients_of_one_sequence_at_a_time(kind):
    plain = tiny(kind, transformers.AutoModelForSequenceClassification)
    packed, sequences = copy.deepcopy(plain), branching_sequences()
    enable_packing(packed)
    expected = torch.cat([plain(torch.tensor([ids])).logits[0] for ids in sequences])
    rewards = packed_rewards(packed, sequences, CPU)
    torch.testing.assert_close(rewards, expected, atol=2e-5, rtol=0)
    assert torch.equal(packed(torch.tensor([sequences[4]])).logits[0, 0], expected[4])
    for values in (rewards, expected):
        values.square().mean().backward()
    for ours, theirs in zip(packed.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.usefixtures("small_steps")
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in sorted(PACKABLE)),
        ("gemma3_text", {"final_logit_softcapping": 0.5}),
        ("granite", {"logits_scaling": 4.0}),
    ],
)
def test_a_language_model_is_read_as_one_sequence_at_a_time_and_left_as_it_was(kind, changes):
    model, sequences = (
        tiny(kind, transformers.AutoModelForCausalLM, **changes),
        branching_sequences(),
    )
    with torch.no_grad():
        logits = [model(torch.tensor([ids])).logits[0] for ids in sequences]
    causal, passes = CausalModel.holding(model, None), []
    model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
    expected = [own[-1, [7, 3]] for own in logits]
    np.testing.assert_allclose(causal.label_logits(sequences, [7, 3]), expected, atol=2e-5)
    assert len(passes) == (len(sequences) if changes else 1)

    longer = [(ids, own) for ids, own in zip(sequences, logits, strict=True) if len(ids) > 2]
    found = causal.response_log_probabilities([ids for ids, _ in longer], [2] * len(longer))
    for log_p, (ids, own) in zip(found, longer, strict=True):
        expected = own[1:-1].log_softmax(-1)[range(len(ids) - 2), ids[2:]]
        np.testing.assert_allclose(log_p, expected, atol=2e-5)
    assert model.config._attn_implementation == "sdpa"
    assert not model.base_model.layers[-1].mlp._forward_hooks


def test_a_language_model_halves_its_batch_until_it_fits(capsys):
    def overflow(_, inputs):
        if inputs[0].numel() > 40:
            raise torch.OutOfMemoryError

    causal = CausalModel.holding(tiny("llama", transformers.AutoModelForCausalLM), None)
    expected = causal.label_logits(branching_sequences(), [7, 3])
    causal.model.get_input_embeddings().register_forward_pre_hook(overflow)
    assert causal.label_logits(branching_sequences(), [7, 3]) == pytest.approx(expected, abs=2e-5)
    assert "Out of memory: going on with" in capsys.readouterr().err


def test_two_answers_to_a_prompt_stay_in_one_batch():
    sides = [[[prompt] * 20 + [answer] * 10] for prompt in (1, 2) for answer in (3, 4)]
    assert packed_batches(sides, token_budget=90, most=9) == [[0, 1], [2, 3]]
    assert packed_batches(sides, token_budget=59, most=9) == [[0], [1], [2], [3]]


def test_a_shared_start_is_in_the_row_once():
    packing = pack([[1, 2, 3, 4], [9], [1, 2, 5], [1, 2, 3, 4]], CPU)
    assert packing.ids_n.tolist() == [1, 2, 3, 4, 5, 9]
    assert packing.positions_n.tolist() == [0, 1, 2, 3, 2, 0]
    assert packing.read_r.tolist() == [3, 5, 4, 3]


@pytest.mark.parametrize(
    ("architecture", "packs", "batches"),
    [("llama", True, [[0], [1], [2, 3], [4, 5]]), ("bert", False, [[1], [2, 4], [0, 3], [5]])],
)
def test_batches_keep_to_the_budget(tmp_path, architecture, packs, batches):
    network = load_reward_model(Backbone(save_tiny_model(tmp_path, architecture, labels=1)))
    items = [[Inputs([at] * size, False)] for at, size in enumerate([3, 50, 10, 3, 9, 3])]
    assert is_packing(network.model) == packs
    assert network.batches(items, token_budget=20, most=2) == batches


def test_scoring_halves_its_batch_until_it_fits(tmp_path, small_memory, capsys):
    model = save_tiny_model(tmp_path, "llama", labels=1)
    expected = TransformerScorer(model).score(SIDES).rewards
    small_memory(60)
    np.testing.assert_allclose(TransformerScorer(model).score(SIDES).rewards, expected, atol=1e-5)
    assert "Out of memory: going on with" in capsys.readouterr().err
    small_memory(5)
    with pytest.raises(RunError, match="out of memory on one conversation"):
        TransformerScorer(model).score(SIDES)


@pytest.mark.parametrize("architecture", ["llama", "bert"])
def test_int8_is_close_and_ignores_the_batch(tmp_path, architecture):
    model = save_tiny_model(tmp_path, architecture, labels=1, initializer_range=0.1)
    exact = TransformerScorer(model).score(SIDES).rewards
    rough = TransformerScorer(model, precision="int8").score(SIDES).rewards
    alone = TransformerScorer(model, precision="int8", batch_tokens=1).score(SIDES).rewards
    assert 1e-5 < np.abs(rough - exact).mean() < 0.05 * np.abs(exact).mean()
    assert np.median(np.abs(rough - alone)) < 1e-5


def test_an_int8_layer_is_as_exact_on_a_small_token_as_beside_a_huge_one():
    torch.manual_seed(0)
    linear, sizes = torch.nn.Linear(64, 32), torch.tensor([[0.1], [1.0], [1000.0]])
    inputs = torch.randn(3, 64) * sizes
    assert ((Int8Linear(linear)(inputs) - linear(inputs)).abs() / sizes).max() < 0.03


def test_int8_rewards_are_stored_apart(tmp_path):
    judge = "rm:" + save_tiny_model(tmp_path, "llama", labels=1)
    int8 = JudgeSettings(precision="int8")
    assert open_judge(judge, settings=int8).identity != open_judge(judge).identity
    with pytest.raises(InputError, match="cannot honour precision"):
        open_judge("length", settings=int8)


def test_the_gpu_benchmark_runs_on_a_cpu_at_toy_size(capsys):
    gpu.compare("toy", gpu.Size(16, 32, 2, 2, 1), CPU, battles=2, train=True)
    assert "training" in capsys.readouterr().out
