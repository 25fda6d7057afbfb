"""What the scoring and training cases share: a model, real battles, and this CPU's limit."""

import math
import time
from pathlib import Path

import polars as pl
import torch

from autoeval.data.readers import load_votes
from autoeval.judges.neural.architectures import load_reward_model
from autoeval.judges.neural.reward_model import Backbone

BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct"


def decisive_battles(data: Path, count: int, longest: float = math.inf) -> pl.DataFrame:
    rows = pl.read_parquet(data / "text/arena2023-battles.parquet")
    sides = pl.col("response_a", "response_b").str.len_chars() + pl.col("prompt").str.len_chars()
    battles = load_votes(rows.filter(pl.max_horizontal(sides) <= longest)).table()
    battles = battles.filter(pl.col("outcome").is_in(["a", "b"]))
    return battles.sort("prompt_key", "key_a", "key_b").sample(count, seed=0)


def save_reward_model(folder: Path) -> int:
    """The backbone with an untrained head. Gives the weights that each token is multiplied by."""
    torch.manual_seed(0)
    network = load_reward_model(Backbone(BACKBONE))
    network.save(folder)
    return network.model.num_parameters(exclude_embeddings=True)


def tokens_a_second_at_most(weights: int, products: int) -> float:
    """If nothing but each weight's matrix products took time: one to score, three to train."""
    left, right, best = torch.randn(2048, 576), torch.randn(576, 1536), float("inf")
    for _ in range(40):
        started = time.perf_counter()
        left @ right
        best = min(best, time.perf_counter() - started)
    return len(left) * right.numel() / best / (weights * products)
