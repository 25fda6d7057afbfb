"""Fine-tuning against TRL's RewardTrainer: the same model, pairs, order and optimiser."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from autoeval.data.conversations import chat_messages, from_series
from autoeval.runtime.hashing import lottery
from benchmarks.speed import Row, require_agreement, run_peer
from benchmarks.speed.reward_model import (
    decisive_battles,
    save_reward_model,
    tokens_a_second_at_most,
)
from data_schemas.finetune import FineTuneSettings
from rm_training.finetune import fine_tune
from rm_training.finetune.folder import RunFolder
from rm_training.index import index_battles

STEPS, PAIRS_A_STEP, RATE, REACH, SHARE_OF_LIMIT = 4, 8, 1e-5, 2, 0.8
LONGEST = 3000  # characters a side; with all lengths, the peer outgrows 24 GiB
# With no ties and no centring, our loss is TRL's.
SETTINGS = FineTuneSettings(
    batch_size=PAIRS_A_STEP,
    learning_rate=RATE,
    warmup=0,
    decay="constant",
    weight_decay=0,
    centring=0,
    checkpoint_every=STEPS,
)


def pairs_of(battles: pl.DataFrame) -> list[dict]:
    sides = (map(chat_messages, from_series(battles[f"conversation_{seat}"])) for seat in "ab")
    return [
        {"chosen": a, "rejected": b} if won == "a" else {"chosen": b, "rejected": a}
        for a, b, won in zip(*sides, battles["outcome"], strict=True)
    ]


def rows(data: Path) -> Iterator[Row]:
    battles = decisive_battles(data, STEPS * PAIRS_A_STEP, LONGEST)
    votes = index_battles([lambda: iter([battles])])
    alike = {"weight": 1.0, "offers_tie": False, "offers_both_bad": False}
    votes = replace(votes, index=votes.index.with_columns(split=pl.lit("train"), **alike))
    our_order = np.argsort(lottery(votes.index["battle"].to_numpy(), "order", 0, 0))
    with TemporaryDirectory() as scratch:
        model, pairs, out = (Path(scratch) / name for name in ("model", "pairs.json", "out"))
        limit = tokens_a_second_at_most(save_reward_model(model), products=3)
        pairs.write_text(json.dumps(pairs_of(battles[our_order])))
        tokens = fine_tune(votes, str(model), SETTINGS, out, seed=0).tokens
        curves = EventAccumulator(str(RunFolder(out).curves)).Reload()
        losses, rates = (
            np.array([point.value for point in curves.Scalars(f"train/{name}")])
            for name in ("loss", "pairs_per_second")
        )
        peer = run_peer(".venv-peers", "reward_trainer.py", model, pairs, PAIRS_A_STEP, RATE)
    require_agreement("each step's losses", np.abs(losses - peer["losses"]).max(), 5e-3)
    seconds = (PAIRS_A_STEP / rates).sum()
    rate, work = tokens / seconds, f"training on {tokens:,} tokens, against the matrix limit"
    speeds = f"{rate:.0f} tokens/s", f"{limit:.0f}"
    yield Row(work, *speeds, rate / limit, f"{SHARE_OF_LIMIT:.0%}", rate / limit >= SHARE_OF_LIMIT)
    ratio, rate = peer["seconds"] / seconds, battles.height / seconds
    yield Row("training", f"{rate:.2f} pairs/s", f"{rate / ratio:.2f}", ratio, "2x", ratio >= REACH)
