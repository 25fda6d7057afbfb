"""A reward model's judge against transformers' text-classification pipeline, and in int8."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.special import expit

from autoeval.data.conversations import chat_messages, exchange, from_series
from autoeval.judges.opening import open_judge
from autoeval.runtime.store import Store
from benchmarks.speed import Row, require_agreement, run_peer
from benchmarks.speed.reward_model import (
    decisive_battles,
    save_reward_model,
    tokens_a_second_at_most,
)
from data_schemas.judges import JudgeSettings

BATTLES = 32
BATCH_SIZES = (1, 2, 8)
TRAINED = "cross-encoder/ms-marco-MiniLM-L6-v2"


def judged(model: Path | str, battles: pl.DataFrame, precision: str) -> tuple[float, np.ndarray]:
    """Seconds, and rewards by battle and side. Tokenising and storing count; loading does not."""
    judge = open_judge(f"rm:{model}", settings=JudgeSettings(precision=precision))
    judge.scorer.score([exchange("Hello", "Hello")])
    with TemporaryDirectory() as scratch, Store(Path(scratch) / "store.sqlite") as store:
        started = time.perf_counter()
        votes = judge.vote(battles, store)
        return time.perf_counter() - started, votes.select("reward_a", "reward_b").to_numpy()


def in_int8(name: str, model: Path | str, battles: pl.DataFrame, exact: tuple) -> Row:
    seconds, rewards = judged(model, battles, "int8")
    # As in `rank`, an outside model's gaps are rescaled; here, to a standard deviation of 1.
    votes = [expit(np.diff(both) / np.diff(exact[1]).std()) for both in (rewards, exact[1])]
    moved, turned = np.abs(votes[0] - votes[1]), ((votes[0] > 0.5) != (votes[1] > 0.5)).sum()
    print(
        f"  int8, {name}: votes move by {moved.mean():.3f} on average and {moved.max():.3f} at "
        f"most; {turned} of {len(moved)} change sides"
    )
    times = f"{seconds:.1f} s", f"{exact[0]:.1f} s in float32"
    return Row(f"scoring in int8, {name}", *times, exact[0] / seconds, "none", True)


def rows(data: Path) -> Iterator[Row]:
    battles = decisive_battles(data, BATTLES)
    sides = zip(*(from_series(battles[f"conversation_{seat}"]) for seat in "ab"), strict=True)
    with TemporaryDirectory() as scratch:
        model, chats = Path(scratch) / "model", Path(scratch) / "chats.json"
        limit = tokens_a_second_at_most(save_reward_model(model), products=1)
        chats.write_text(json.dumps([chat_messages(side) for pair in sides for side in pair]))
        seconds, rewards = exact = judged(model, battles, "float32")
        peer = run_peer(".venv-peers", "classification_pipeline.py", model, chats, *BATCH_SIZES)
        gaps = [np.abs(rewards.flatten() - run["rewards"]).max() for run in peer["runs"]]
        require_agreement("rewards", max(gaps), 1e-3)
        rate = peer["tokens"] / seconds
        print(
            f"  {peer['tokens']:,} tokens; {rate / limit:.0%} of the limit of {limit:.0f} a second"
        )
        best = min(peer["runs"], key=lambda run: run["seconds"])
        for label, run, reach in (("", peer["runs"][-1], 2.5), ("its best, ", best, 1.15)):
            ratio = run["seconds"] / seconds
            rates = f"{rate:.0f} tokens/s", f"{rate / ratio:.0f}"
            work = f"scoring, pipeline at {label}batch {run['batch_size']}"
            yield Row(work, *rates, ratio, f"{reach}x", ratio >= reach)
        yield in_int8("SmolLM2, untrained head", model, battles, exact)
    battles = decisive_battles(data, 200)
    yield in_int8(TRAINED, TRAINED, battles, judged(TRAINED, battles, "float32"))
