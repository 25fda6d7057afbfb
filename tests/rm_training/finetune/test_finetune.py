import math
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from autoeval.data.conversations import exchange
from autoeval.errors import InputError, RunError
from autoeval.judges.neural.transformer import TransformerScorer
from data_schemas.finetune import FineTuneSettings
from data_schemas.messages import Message, Part
from rm_training.finetune import fine_tune, model
from rm_training.loss import log_probabilities, vote_losses
from tests.support import ROOT
from tests.support.tiny_reward_models import (
    ARCHITECTURES,
    battle_table,
    plain_rewards,
    planted_battles,
    planted_pairs,
    rewrite_weights,
    save_tiny_model,
    training_set,
    weight_gap,
)

BATTLES = planted_battles(100)  # ten steps an epoch
FEW = BATTLES.head(40)
GOOD, BAD = zip(*planted_pairs(40, seed=1), strict=True)
PICTURED = (Message("user", (Part("image", "cat.png"),)), GOOD[0][-1])


def train(backbone, out, battles=BATTLES, seed=0, offsets=None, **settings):
    defaults = {"learning_rate": 3e-3, "checkpoint_every": 1000, "batch_size": 8}
    settings = FineTuneSettings(**defaults | settings)
    return fine_tune(training_set(battles), str(backbone), settings, out, seed, offsets)


def accuracy(scorer):
    return (scorer.score(GOOD).rewards > scorer.score(BAD).rewards).mean()


def flipped(battles, where):
    """Gives the other side the win."""
    other = pl.col("outcome").replace({"a": "b", "b": "a"})
    return battles.with_columns(
        outcome=pl.when(where).then(other).otherwise("outcome"),
        p_a=pl.when(where).then(1 - pl.col("p_a")).otherwise("p_a"),
    )


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("llama"), "llama")


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        *((architecture, {}) for architecture in ARCHITECTURES),
        ("bert", {"tuning": "lora", "epochs": 3}),
        ("gpt2", {"tuning": "lora"}),
        ("qwen3", {"tuning": "lora", "gradient_checkpointing": True}),
        ("modernbert", {"tuning": "head", "learning_rate": 0.02}),
    ],
)
def test_it_learns_a_rule_and_saves_what_it_learnt(tmp_path, architecture, settings):
    out = tmp_path / "out"
    result = train(
        save_tiny_model(tmp_path / "base", architecture), out, **{"epochs": 2} | settings
    )
    scorer = TransformerScorer(out)
    assert accuracy(scorer) >= 0.95

    np.testing.assert_allclose(scorer.score(GOOD).rewards, plain_rewards(out, GOOD), atol=1e-5)
    # The validation loss came from the model in training, before any merging or saving.
    good, bad = (scorer.score(side).rewards for side in zip(*planted_pairs(100)[::5], strict=True))
    assert np.logaddexp(0, bad - good).mean() == pytest.approx(result.validation_loss, abs=1e-5)


@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_bf16_learns_and_its_rewards_are_float32(tmp_path, llama, monkeypatch, tuning):
    seen = []

    def watched(reward_a_n, *rest):
        seen.append((reward_a_n.bfloat16().float() != reward_a_n).float().mean().item())
        return vote_losses(reward_a_n, *rest)

    monkeypatch.setattr(model, "vote_losses", watched)
    assert train(llama, tmp_path, epochs=2, tuning=tuning, precision="bf16").precision == "bf16"
    assert np.mean(seen) > 0.99
    assert accuracy(TransformerScorer(tmp_path)) >= 0.95


def test_fine_tuning_makes_no_float64_tensor_which_apple_gpus_lack(tmp_path, llama):
    dtypes = set()

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            dtypes.add(getattr(result, "dtype", None))
            return result

    with Watching():
        train(llama, tmp_path, FEW, max_steps=1)
    assert {torch.float32, torch.float64} & dtypes == {torch.float32}


def test_head_tuning_leaves_the_backbone_alone(tmp_path, llama):
    train(llama, tmp_path, FEW, tuning="head", max_steps=2)
    tuned = load_file(tmp_path / "model.safetensors")
    for name, weight in load_file(Path(llama) / "model.safetensors").items():
        assert torch.equal(tuned[f"model.{name}"], weight)


def test_row_order_seats_and_the_test_split_change_nothing(tmp_path, llama):
    battles = pl.concat([BATTLES.head(20), flipped(BATTLES.head(10), True)])
    swap = {
        f"{name}_{a}": f"{name}_{b}" for name in ("conversation", "key") for a, b in ("ab", "ba")
    }
    mirrored = flipped(battles, True).rename(swap).select(battles.columns)
    test = planted_battles(30, seed=5).with_columns(split=pl.lit("test"))
    other = pl.concat([mirrored, test]).sample(fraction=1, shuffle=True, seed=0)
    first = train(llama, tmp_path / "first", battles, batch_size=3)
    assert train(llama, tmp_path / "second", other, batch_size=3) == first
    assert weight_gap(tmp_path / "first", tmp_path / "second") == 0
    assert train(llama, tmp_path / "third", battles, batch_size=3, seed=1) != first


def test_saving_memory_does_not_change_the_weights(tmp_path, llama):
    train(llama, tmp_path / "whole", FEW, max_steps=4)
    train(
        llama,
        tmp_path / "split",
        FEW,
        max_steps=4,
        micro_batch_tokens=90,
        gradient_checkpointing=True,
    )
    assert weight_gap(tmp_path / "whole", tmp_path / "split") < 1e-4


def test_a_step_that_runs_out_of_memory_is_redone_in_halves(tmp_path, llama, small_memory, capsys):
    train(llama, tmp_path / "whole", FEW, max_steps=2)
    small_memory(150)
    train(llama, tmp_path / "halved", FEW, max_steps=2)
    assert "Out of memory: going on with" in capsys.readouterr().err
    assert weight_gap(tmp_path / "whole", tmp_path / "halved") < 1e-4
    small_memory(5)
    with pytest.raises(RunError, match="ran out of memory"):
        train(llama, tmp_path / "never", FEW, max_steps=2)


def test_heavy_votes_outweigh_many_light_ones(tmp_path, llama):
    light = flipped(BATTLES, True).with_columns(weight=0.1)
    battles = pl.concat([BATTLES, light, light]).with_columns(split=pl.lit("train"))
    assert train(llama, tmp_path, battles, batch_size=16).validation_loss is None
    assert accuracy(TransformerScorer(tmp_path)) >= 0.95


def test_the_offsets_give_the_rates_of_ties_and_both_bad(tmp_path, llama):
    outcomes = ["a", "a", "b", "b", "tie", "tie", "tie", "tie", "tie", "both_bad"] * 5
    pairs = [(GOOD[0], GOOD[1])] * len(outcomes)
    battles = battle_table(pairs, outcomes, ["train"] * len(outcomes))
    result = train(llama, tmp_path, battles, batch_size=50, epochs=10, learning_rate=1e-4)
    rewards = torch.tensor(TransformerScorer(tmp_path).score(pairs[0]).rewards)
    offsets = torch.tensor([result.tie, result.both_bad])
    log_p = log_probabilities(rewards[:1], rewards[1:], offsets, torch.ones(1, 4, dtype=bool))
    np.testing.assert_allclose(log_p.exp()[0], [0.2, 0.2, 0.5, 0.1], atol=0.02)


def test_centring_pulls_rewards_to_zero(tmp_path):
    backbone = save_tiny_model(tmp_path / "base", "bert", labels=1)
    rewrite_weights(Path(backbone), lambda weights: weights["classifier.bias"].fill_(1))
    levels = []
    for centring in (0, 1):
        out = tmp_path / str(centring)
        train(backbone, out, BATTLES.filter(split="train"), centring=centring, epochs=2)
        levels.append(abs(TransformerScorer(out).score(GOOD + BAD).rewards.mean()))
    assert levels[1] < 0.2 < 0.5 < levels[0]


def test_an_update_starts_from_the_saved_model_and_is_dropped_if_it_harms(tmp_path, llama):
    yesterday, today = tmp_path / "yesterday", tmp_path / "today"
    train(llama, yesterday, max_length=40)
    misleading = flipped(BATTLES, pl.col("split") == "train")
    result = train(yesterday, today, misleading, offsets=(0.5, -2), checkpoint_every=2, patience=2)
    assert (result.steps, result.best_step, result.stopped_early) == (4, 0, True)
    assert (result.tie, result.both_bad, result.max_length) == (0.5, -2, 40)
    assert weight_gap(yesterday, today) == 0


def test_cut_and_collapsed_battles_are_counted(tmp_path, llama):
    def long(middle):
        return exchange("w1", "w2 " * 50 + middle + " w3" * 50)

    pairs = [(long("good"), long("bad")), (long("good"), BAD[0]), (GOOD[0], GOOD[0])]
    result = train(llama, tmp_path, battle_table(pairs, ["a"] * 3, ["train"] * 3), max_length=32)
    assert (result.battles, result.cut, result.collapsed) == (3, 2, 1)
    assert TransformerScorer(tmp_path).score([exchange("w1", "w2 " * 30)]).cut.all()


def test_curves_show_warm_up_and_decay_and_no_text_is_left(tmp_path, llama):
    train(llama, tmp_path, warmup=0.2, checkpoint_every=5)
    curves = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    rates = [event.value / 3e-3 for event in curves.Scalars("train/learning_rate")]
    assert rates == pytest.approx([0.5, 1, *np.arange(8, 0, -1) / 8])
    assert [event.step for event in curves.Scalars("validation/loss")] == [5, 10]
    assert {path.name for path in tmp_path.glob("*/")} == {"checkpoints", "tensorboard"}


def test_a_non_finite_loss_stops_and_leaves_the_last_good_checkpoint(tmp_path, llama, monkeypatch):
    unbroken = train(llama, tmp_path / "unbroken", checkpoint_every=4)
    last = tmp_path / "out" / "checkpoints" / "last.safetensors"
    with monkeypatch.context() as patch:
        patch.setattr(
            model,
            "vote_losses",
            lambda *args: vote_losses(*args) * (math.nan if last.exists() else 1),
        )
        with pytest.raises(RunError, match=r"training loss is nan at step 5.*last\.safetensors"):
            train(llama, tmp_path / "out", checkpoint_every=4)
    assert not (tmp_path / "out" / "config.json").exists()
    assert train(llama, tmp_path / "out", checkpoint_every=4) == unbroken


def test_a_run_that_really_diverges_saves_no_model(tmp_path):
    with pytest.raises(RunError, match="training stopped"):
        train(save_tiny_model(tmp_path / "base", "bert"), tmp_path / "out", learning_rate=1e30)
    assert not (tmp_path / "out" / "config.json").exists()


def test_only_the_same_run_may_use_a_folder_again(tmp_path):
    backbone, out = save_tiny_model(tmp_path / "base", "llama"), tmp_path / "out"
    result = train(backbone, out, max_steps=1)
    assert train(backbone, out, BATTLES.reverse(), max_steps=1, micro_batch_tokens=99) == result
    with pytest.raises(InputError, match="max_steps was 1 and is 2"):
        train(backbone, out, max_steps=2)
    with pytest.raises(InputError, match="the votes, their weights or their splits differ"):
        train(backbone, out, BATTLES.with_columns(weight=2.0), max_steps=1)
    with pytest.raises(InputError, match="already holds a model"):
        train(backbone, Path(backbone))
    save_tiny_model(backbone, "llama", initializer_range=0.1)
    with pytest.raises(InputError, match="have changed"):
        train(backbone, out, max_steps=1)


def test_a_run_that_saved_nothing_does_not_hold_its_folder(tmp_path, llama):
    with pytest.raises(InputError, match="holds an image"):
        train(llama, tmp_path, battle_table([(PICTURED, PICTURED)], ["a"], ["train"]))
    assert train(llama, tmp_path, max_steps=1).battles == BATTLES.height


def test_nothing_to_train_on_is_explained(tmp_path, llama):
    with pytest.raises(InputError, match="None of the 100 battles"):
        train(llama, tmp_path, BATTLES.with_columns(split=pl.lit("test")))


def test_recipes_hold_valid_settings():
    files = (ROOT / "recipes").glob("*.toml")
    recipes = [tomllib.loads(file.read_text()) for file in files]
    assert [FineTuneSettings(**recipe["fine_tune"]) for recipe in recipes if "fine_tune" in recipe]
