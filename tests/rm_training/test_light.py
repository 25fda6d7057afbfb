from dataclasses import replace

import numpy as np
import pytest
import torch

from autoeval.data.readers import load_votes
from autoeval.judges.light.features import Featurizer
from autoeval.judges.light.scorer import dense_inputs
from autoeval.runtime.store import Store
from data_schemas.training import TrainSettings
from rm_training import shards as shards_module
from rm_training.index import index_battles, with_splits
from rm_training.light import fit_head
from rm_training.loss import labels_of, vote_losses
from rm_training.shards import featurize
from rm_training.weights import with_weights
from tests.support.text_arenas import battles

SETTINGS = TrainSettings(arena="text", reserve=0)


def training_set(votes):
    table = load_votes(votes).table()
    data = index_battles([lambda: table.iter_slices(100)])
    return replace(data, index=with_weights(with_splits(data.index, SETTINGS), SETTINGS))


def shards_of(data, featurizer=None, store=None):
    featurizer = featurizer or Featurizer(SETTINGS)
    return featurize(data.chunks("train"), featurizer, data.index.height, store)


def rewards(head, shards):
    return np.concatenate([head.score(shard.features).rewards for shard in shards])


@pytest.fixture(scope="module")
def data():
    return training_set(battles(300, tie=-0.5, both_bad=-1))


def test_the_head_is_where_torchs_loss_and_the_prior_balance(data):
    shards = shards_of(data)
    head = fit_head(shards, data.index)
    grams, dense, offsets = (
        torch.tensor(weights, requires_grad=True)
        for weights in (head.gram_weights, head.dense_weights, head.offsets)
    )
    dense_sd = torch.tensor([0.1] * 35 + [0.03] * 105)
    loss = sum(
        ((w / sd) ** 2).sum() / 2 for w, sd in [(grams, 0.8), (dense, dense_sd), (offsets, 10)]
    )
    for rows, _, features in shards:
        used = np.unique(features.grams.indices)
        inputs = torch.tensor(dense_inputs(features.dense, head.centre, head.spread))
        both = (
            torch.tensor(features.grams[:, used].toarray()).double() @ grams[used] + inputs @ dense
        )
        loss += vote_losses(*both.chunk(2), offsets, labels_of(data.index[rows])).sum()
    slopes = torch.autograd.grad(loss, [grams, dense, offsets])
    assert max(slope.abs().max() for slope in slopes) < 0.01
    assert min(abs(head.offsets)) > 0.1


def test_shards_on_disk_give_the_same_head(data, monkeypatch):
    held = shards_of(data)
    expected = rewards(fit_head(held, data.index), held)
    monkeypatch.setattr(shards_module, "_HELD_BYTES", 0)
    assert np.array_equal(rewards(fit_head(shards_of(data), data.index), held), expected)


def test_votes_of_huge_counts_converge():
    votes = battles(60, tie=-0.5)
    data = training_set(votes.with_columns(count=10 ** (np.arange(60) % 10)))
    assert np.isfinite(rewards(fit_head(shards := shards_of(data), data.index), shards)).all()


def test_a_run_reads_each_conversation_once(data):
    class Counting(Featurizer):
        read = 0

        def __call__(self, conversations):
            self.read += len(conversations)
            return super().__call__(conversations)

    with Store() as store:
        first, second = Counting(SETTINGS), Counting(SETTINGS)
        fresh, kept = shards_of(data, first, store), shards_of(data, second, store)
    assert 590 < first.read <= 600
    assert second.read == 1  # to learn its width
    for one, other in zip(fresh, kept, strict=True):
        assert (one.features.grams != other.features.grams).nnz == 0
        assert np.array_equal(one.features.dense, other.features.dense)
