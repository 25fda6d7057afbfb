import math

import pytest
import torch

from rm_training.loss import Labels, log_probabilities, vote_losses

ALL = torch.ones(1, 4, dtype=torch.bool)
OFFSETS = torch.tensor([-0.3, -1.0], dtype=torch.float64)


def chances(reward_a, reward_b, offered=ALL):
    rewards = torch.tensor([[reward_a], [reward_b]], dtype=torch.float64)
    return log_probabilities(*rewards, OFFSETS, offered).exp()[0].tolist()


def test_decisive_votes_follow_the_softmax_of_the_rewards():
    a, b, *_ = outcomes = chances(0.9, -0.4)
    assert sum(outcomes) == pytest.approx(1)
    assert a / (a + b) == pytest.approx(1 / (1 + math.exp(-1.3)))


def test_ties_come_from_close_rewards_and_both_bad_from_low_ones():
    assert chances(1, 1)[2] > chances(3, -1)[2]
    assert chances(-4, -4)[3] > 0.8
    assert max(chances(4, 4)[3], chances(4, -4)[3]) < 0.01


def test_without_ties_or_both_bad_it_is_plain_bradley_terry_at_any_level():
    decisive = torch.tensor([[True, True, False, False]])
    expected = [1 / (1 + math.exp(-1)), 1 / (1 + math.exp(1)), 0, 0]
    assert chances(-50, -51, decisive) == pytest.approx(expected)


@pytest.mark.parametrize("outcome", range(4))
def test_extreme_rewards_give_finite_losses_and_useful_gradients(outcome):
    rewards = torch.tensor([[1e4, -1e4, 1e4], [-1e4, -1e4, 1e4]], requires_grad=True)
    labels = Labels(torch.eye(4)[[outcome] * 3], ALL.expand(3, 4), torch.ones(3))
    loss = vote_losses(*rewards, OFFSETS.float(), labels).sum()
    loss.backward()
    assert loss.isfinite()
    assert rewards.grad.isfinite().all()
    assert rewards.grad.abs().max() > 0.4


def test_gradients_match_finite_differences_when_outcomes_are_not_offered():
    shares = torch.tensor([[1, 0, 0, 0], [0.3, 0.7, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]).double()
    offered = torch.tensor([[1, 1, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 0, 1]]).bool()
    labels = Labels(shares, offered, torch.tensor([1, 2, 0.5, 1]).double())
    point = torch.randn(10, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(
        lambda x: vote_losses(*x.split([4, 4, 2]), labels), point.requires_grad_()
    )
