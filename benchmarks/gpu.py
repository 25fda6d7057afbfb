"""Packed against padded batches on a GPU, in bf16: python -m benchmarks.gpu

Needs only torch and transformers, and downloads nothing. The models are Llama configs with random
weights, and the battles are random tokens with about the lengths of Arena's 2023 ones.
"""

import random
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification, LlamaConfig, PreTrainedModel

from autoeval.models.packing import enable_packing, packed_batches, packed_rewards

VOCABULARY, BATCH_TOKENS, PAIRS_A_STEP = 32000, 16384, 8
Rewards = Callable[[list[list[int]]], Tensor]


class Size(NamedTuple):
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int


def sides_of(battles: int) -> list[list[int]]:
    chance = random.Random(0)

    def text(median: int) -> list[int]:
        length = min(1 + int(median * chance.lognormvariate(0, 0.8)), 1000)
        return chance.choices(range(1, VOCABULARY), k=length)

    prompts = [text(50) for _ in range(battles)]
    return [prompt + text(160) for prompt in prompts for _ in "ab"]


def timed(work: Callable[[], Tensor]) -> tuple[float, Tensor]:
    work().cpu()  # warms up; copying waits for the device
    started = time.perf_counter()
    result = work().float().cpu()
    return time.perf_counter() - started, result


@torch.inference_mode()
def scored(rewards: Rewards, sides: list[list[int]], batches: list[list[int]]) -> Tensor:
    values = torch.cat([rewards([sides[at] for at in batch]) for batch in batches])
    return values[torch.tensor([at for batch in batches for at in batch]).argsort()]


def trained(model: PreTrainedModel, rewards: Rewards, sides: list[list[int]]) -> Tensor:
    """The rate is zero, so that both ways meet the same weights."""
    optimiser, losses = torch.optim.AdamW(model.parameters(), lr=0), []
    for start in range(0, len(sides), 2 * PAIRS_A_STEP):
        pairs_n2 = rewards(sides[start : start + 2 * PAIRS_A_STEP]).float().view(-1, 2)
        loss = torch.nn.functional.softplus(pairs_n2.diff()).mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def compare(name: str, size: Size, device: torch.device, battles: int, train: bool) -> None:
    config = LlamaConfig(**size._asdict(), vocab_size=VOCABULARY, num_labels=1, pad_token_id=0)
    config.use_cache = False
    torch.manual_seed(0)
    with device:
        model = AutoModelForSequenceClassification.from_config(config, dtype=torch.bfloat16)
    enable_packing(model)
    sides = sides_of(battles)
    tokens = sum(map(len, sides))

    def padded(batch: list[list[int]]) -> Tensor:
        ids = pad_sequence(list(map(torch.tensor, batch)), batch_first=True).to(device)
        return model(ids, attention_mask=(ids != 0).long()).logits[:, 0]

    def packed(batch: list[list[int]]) -> Tensor:
        return packed_rewards(model, batch, device)

    def report(work: str, ours: tuple[float, Tensor], peer: tuple[float, Tensor]) -> None:
        gap = ((ours[1] - peer[1]).abs().mean() / peer[1].abs().mean()).item()
        rates = f"{tokens / ours[0]:,.0f} | {tokens / peer[0]:,.0f}"
        print(f"{name} | {work} | {rates} | {peer[0] / ours[0]:.2f} | {gap:.1%}", flush=True)
        if not gap < 0.2:  # bf16 rounds by a few percent; unrelated rewards differ by over 100
            raise SystemExit("Packed and padded batches disagree.")

    batches = packed_batches([[side] for side in sides], BATCH_TOKENS, len(sides))
    ours = timed(lambda: scored(packed, sides, batches))
    for rows in (8, 32):
        plain = [batch.tolist() for batch in torch.arange(len(sides)).split(rows)]
        peer = timed(lambda plain=plain: scored(padded, sides, plain))
        report(f"scoring, against batch {rows}", ours, peer)
    if train:
        both = (timed(lambda way=way: trained(model, way, sides)) for way in (packed, padded))
        report("training", *both)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA GPU. On a CPU, run `make bench`.")
    card = torch.device("cuda")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print("model | work | packed tokens/s | padded tokens/s | ratio | mean difference")
    compare("135M", Size(576, 1536, 30, 9, 3), card, battles=512, train=True)
    if torch.cuda.get_device_properties(card).total_memory > 35e9:
        compare("8B", Size(4096, 14336, 32, 32, 8), card, battles=256, train=False)
