"""The likelihood of a vote given two rewards. Every backbone trains on it.

Bradley-Terry with Davidson's (1970) ties and an outside option for "both are bad":

    P(A) : P(B) : P(tie) : P(both bad) = e^rA : e^rB : e^(tie + (rA + rB) / 2) : e^both_bad

Ties are likeliest when the rewards are close, and both-bad when both are low. Among decisive votes
P(A wins) is exactly softmax(rA, rB), the soft vote. It is one log-softmax, so nothing is
subtracted or clamped, and it is convex in a linear head.
"""

from typing import NamedTuple

import polars as pl
import torch
from torch import Tensor

from rm_training.outcomes import outcomes_of


class Labels(NamedTuple):
    """A batch of votes, with a column each for A, B, tie and both bad."""

    shares_n4: Tensor  # one-hot, or split between A and B for a soft vote
    offered_n4: Tensor  # the outcomes that this vote's source ever uses
    weight_n: Tensor

    def to(self, device: torch.device) -> "Labels":
        return Labels(*(column.to(device) for column in self))


def labels_of(index: pl.DataFrame) -> Labels:
    """The labels of some rows of a training set's index."""
    shares_n4, offered_n4 = outcomes_of(index)
    weight_n = index["weight"].cast(pl.Float32).to_numpy()
    return Labels(*map(torch.tensor, (shares_n4.astype("f4"), offered_n4, weight_n)))


def log_probabilities(
    reward_a_n: Tensor, reward_b_n: Tensor, offsets_2: Tensor, offered_n4: Tensor
) -> Tensor:
    """ln P of each outcome; minus infinity for one that is not offered.

    `offsets_2` holds the tie and both-bad parameters. Leaving out what a source never uses keeps
    those parameters from running to minus infinity and dragging the rewards along.
    """
    tie, both_bad = offsets_2
    middle_n = (reward_a_n + reward_b_n) / 2
    logits_n4 = torch.stack(
        [reward_a_n, reward_b_n, tie + middle_n, both_bad.expand_as(middle_n)], dim=-1
    )
    return logits_n4.masked_fill(~offered_n4, -torch.inf).log_softmax(dim=-1)


def vote_losses(
    reward_a_n: Tensor, reward_b_n: Tensor, offsets_2: Tensor, labels: Labels
) -> Tensor:
    """Each vote's negative log-likelihood, times its weight."""
    log_p_n4 = log_probabilities(reward_a_n, reward_b_n, offsets_2, labels.offered_n4)
    log_p_n4 = log_p_n4.masked_fill(~labels.offered_n4, 0.0)
    return -(labels.shares_n4 * log_p_n4).sum(dim=-1) * labels.weight_n
