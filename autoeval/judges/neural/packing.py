"""A decoder reward model run on many sequences as one row: no padding, and a shared start once.

Only attention looks across tokens, so only it has to unpack the row. This module needs nothing but
torch and transformers, which is all that the GPU benchmark may assume.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from autoeval.models.token_ids import shared_start

PACKED = "packed"
# Each is tested against its own forward pass. Convolutions, state spaces, attention sinks and
# chunked attention would mix a row's sequences, so no other kind is assumed to be safe.
PACKABLE = frozenset(
    {"gemma3_text", "llama", "mistral", "olmo2", "qwen2", "qwen3", "qwen3_moe", "smollm3"}
)
# Sequences this close in length attend in one call. A GPU would rather pad than be called often.
_ALIKE_ON_CPU, _ALIKE_ON_GPU = 0.9, 0.6


class Packing(NamedTuple):
    """N distinct tokens of S sequences, and how to spread them over P padded places and back.

    As a tuple, it follows the hidden states from one GPU to the next.
    """

    ids_n: Tensor
    positions_n: Tensor
    last_s: Tensor
    spread_p: Tensor
    home_n: Tensor
    shapes: tuple[tuple[int, int], ...]  # the places are blocks of so many sequences, so wide


def enable_packing(model: PreTrainedModel) -> None:
    """If the model is one that it is safe for. Called in the usual way, it still works as SDPA."""
    config = model.config
    if (
        config.model_type in PACKABLE
        and type(model).__module__.startswith("transformers.models.")
        and config._attn_implementation == "sdpa"
        and getattr(config, "is_causal", True)
        and not getattr(config, "use_bidirectional_attention", False)
    ):
        config._attn_implementation = PACKED


def is_packing(model: PreTrainedModel) -> bool:
    return bool(model.config._attn_implementation == PACKED)


def packed_batches(
    items: Sequence[Sequence[list[int]]], token_budget: int, most: int
) -> list[list[int]]:
    """Groups the positions of items, each some sequences, so that equal starts are together."""
    batches: list[list[int]] = []
    tokens = 0
    for at in sorted(range(len(items)), key=lambda at: list(items[at])):
        size = sum(map(len, items[at]))
        if not batches or tokens + size > token_budget or len(batches[-1]) == most:
            batches.append([])
            tokens = 0
        batches[-1].append(at)
        tokens += size
    return batches


def packed_rewards(
    model: PreTrainedModel, sequences: Sequence[list[int]], on: torch.device
) -> Tensor:
    """The head's output at the last token of each sequence."""
    packing = pack(sequences, on)
    output = model.base_model(
        input_ids=packing.ids_n[None],
        position_ids=packing.positions_n[None],
        # A mask with four dimensions is passed on as it is, which saves making an N by N one.
        attention_mask=torch.empty(1, 1, 0, 0, device=on),
        use_cache=False,
        packing=packing,
    )
    head, state_nd = cast(nn.Module, model.score), output.last_hidden_state[0]
    return cast(Tensor, head(state_nd[packing.last_s.to(state_nd.device)])[:, 0])


def pack(sequences: Sequence[list[int]], on: torch.device) -> Packing:
    ids: list[int] = []
    positions: list[int] = []
    paths: dict[int, Tensor] = {}  # where each of a sequence's tokens is in the row
    previous: list[int] = []
    path = torch.empty(0, dtype=torch.long)
    # In sorted order, no earlier sequence shares more of a start than the one just before.
    for at in sorted(range(len(sequences)), key=sequences.__getitem__):
        own = sequences[at]
        shared = shared_start(own, previous)
        fresh = torch.arange(len(ids), len(ids) + len(own) - shared)
        path = paths[at] = torch.cat([path[:shared], fresh])
        ids += own[shared:]
        positions += range(shared, len(own))
        previous = own

    alike = _ALIKE_ON_CPU if on.type == "cpu" else _ALIKE_ON_GPU
    groups: list[list[Tensor]] = []
    for path in sorted(paths.values(), key=len, reverse=True):
        if not groups or len(path) < alike * len(groups[-1][0]):
            groups.append([])
        groups[-1].append(path)
    # Padding is on the right, where causal attention never looks, so it needs no mask.
    blocks = [pad_sequence(group, batch_first=True, padding_value=-1) for group in groups]
    spread_p = torch.cat([block.flatten() for block in blocks])
    real = (spread_p >= 0).nonzero()[:, 0]
    home_n = torch.full((len(ids),), len(spread_p)).scatter_reduce(0, spread_p[real], real, "amin")
    return Packing(
        torch.tensor(ids, device=on),
        torch.tensor(positions, device=on),
        torch.stack([paths[at][-1] for at in range(len(sequences))]).to(on),
        spread_p.clamp(min=0).to(on),
        home_n.to(on),
        tuple((block.shape[0], block.shape[1]) for block in blocks),
    )


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    packing: Packing | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if packing is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    sizes = [rows * width for rows, width in packing.shapes]
    spread = (
        heads[0].transpose(0, 1).index_select(0, packing.spread_p).split(sizes)
        for heads in (query, key, value)
    )
    window, attended = options.get("sliding_window"), []
    for shape, *blocks in zip(packing.shapes, *spread, strict=True):
        q, k, v = (block.unflatten(0, shape).transpose(1, 2) for block in blocks)
        mask = None
        if window and shape[1] > window:
            square = torch.ones(1, 1, shape[1], shape[1], dtype=torch.bool, device=q.device)
            mask = square.tril().triu(1 - window)
        attended.append(sdpa_attention_forward(module, q, k, v, mask, **options)[0].flatten(0, 1))
    return torch.cat(attended).index_select(0, packing.home_n)[None], None


AttentionInterface.register(PACKED, _attend)
AttentionMaskInterface.register(PACKED, sdpa_mask)
