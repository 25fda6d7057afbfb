import subprocess
import sys

import numpy as np
import pytest
import torch

from autoeval.data.conversations import exchange
from autoeval.errors import InputError, RunError
from autoeval.judges.neural.architectures import load_reward_model
from autoeval.judges.neural.reward_model import Backbone
from autoeval.judges.neural.transformer import TransformerScorer
from tests.support.tiny_reward_models import (
    ARCHITECTURES,
    plain_rewards,
    planted_pairs,
    rewrite_weights,
    save_tiny_model,
)

SINGLE = [side for pair in planted_pairs(8) for side in pair]
CONVERSATIONS = [*SINGLE, SINGLE[0] + SINGLE[3], exchange("w1", "")]
AWKWARD = [exchange("w1 </s> <pad>", "good </s></s><pad>"), exchange("w1 " * 99, "w2 " * 99)]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_rewards_ignore_batch_size_and_order(tmp_path, architecture):
    model = save_tiny_model(tmp_path, architecture, labels=1, initializer_range=0.2)
    conversations = CONVERSATIONS + AWKWARD
    alone = TransformerScorer(model, batch_tokens=1).score(conversations)
    assert len(set(alone.rewards.round(5))) == len(conversations)
    assert alone.cut.tolist() == [False] * (len(conversations) - 1) + [True]
    for batch_tokens in (70, 10_000):
        batched = TransformerScorer(model, batch_tokens=batch_tokens).score(conversations[::-1])
        np.testing.assert_allclose(batched.rewards[::-1], alone.rewards, atol=2e-5)


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2"])
def test_an_outside_model_is_read_where_transformers_reads_it(tmp_path, architecture):
    model = save_tiny_model(tmp_path, architecture, labels=1)
    rewards = TransformerScorer(model).score(CONVERSATIONS).rewards
    np.testing.assert_allclose(rewards, plain_rewards(model, CONVERSATIONS), atol=1e-5)


def test_a_new_head_never_pads_with_the_closing_token(tmp_path):
    classifier = load_reward_model(Backbone(save_tiny_model(tmp_path, "llama")))
    pad = classifier.model.config.pad_token_id
    assert pad == classifier.tokenizer.pad_token_id != classifier.tokenizer.eos_token_id


def test_soft_capped_attention_is_not_left_to_sdpa(tmp_path):
    model = save_tiny_model(tmp_path, "gemma2", labels=1)
    assert load_reward_model(Backbone(model)).model.config._attn_implementation == "eager"


def test_the_attention_backend_can_be_chosen(tmp_path):
    model = save_tiny_model(tmp_path, "llama", labels=1)
    assert (
        load_reward_model(Backbone(model, attention="eager")).model.config._attn_implementation
        == "eager"
    )


@pytest.mark.parametrize("architecture", ["bert", "modernbert", "llama"])
def test_bf16_rewards_keep_float32_resolution(tmp_path, architecture):
    model = save_tiny_model(tmp_path, architecture, labels=1)
    rewards = TransformerScorer(model, precision="bf16").score(SINGLE).rewards
    exact = TransformerScorer(model).score(SINGLE).rewards
    assert 0 < np.abs(rewards - exact).max() < 0.01
    assert (torch.tensor(rewards).bfloat16().double().numpy() != rewards).all()


def test_it_scores_again_after_closing(tmp_path):
    scorer = TransformerScorer(save_tiny_model(tmp_path, "llama", labels=1))
    before = scorer.score(SINGLE).rewards
    scorer.close()
    np.testing.assert_array_equal(scorer.score(SINGLE).rewards, before)


def test_nothing_is_loaded_until_there_is_something_to_score():
    code = (
        "import sys; from autoeval.judges.neural.transformer import TransformerScorer;"
        "scorer = TransformerScorer('absent'); scorer.score([]); scorer.close();"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_missing_template_is_said_aloud(tmp_path, capsys):
    TransformerScorer(save_tiny_model(tmp_path, "bert", labels=1)).score(SINGLE)
    assert "has no chat template" in capsys.readouterr().err


@pytest.mark.parametrize(("labels", "fault"), [(None, "no reward head"), (3, "has 3 labels")])
def test_only_a_reward_model_scores(tmp_path, labels, fault):
    with pytest.raises(InputError, match=fault):
        TransformerScorer(save_tiny_model(tmp_path, "llama", labels)).score(SINGLE)


def test_a_length_beyond_the_positions_is_refused(tmp_path):
    model = save_tiny_model(tmp_path, "xlm-roberta", labels=1)
    with pytest.raises(InputError, match="positions for 62 tokens"):
        TransformerScorer(model, max_length=63).score(SINGLE)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_a_damaged_folder_is_an_input_error(tmp_path, name, damage):
    model = save_tiny_model(tmp_path, "bert", labels=1)
    damage(tmp_path / name)
    with pytest.raises(InputError, match=tmp_path.name):
        TransformerScorer(model).score(SINGLE)


def test_missing_backbone_weights_are_not_drawn_at_random(tmp_path):
    model = save_tiny_model(tmp_path, "llama", labels=1)
    rewrite_weights(tmp_path, lambda weights: weights.pop("model.norm.weight"))
    with pytest.raises(InputError, match=r"model\.norm\.weight"):
        TransformerScorer(model).score(SINGLE)


def test_a_non_finite_reward_is_an_error(tmp_path):
    model = save_tiny_model(tmp_path, "llama", labels=1)
    rewrite_weights(tmp_path, lambda weights: weights["score.weight"].fill_(torch.nan))
    with pytest.raises(RunError, match="reward of nan to 16 of 16"):
        TransformerScorer(model).score(SINGLE)
