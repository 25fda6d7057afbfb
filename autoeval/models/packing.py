"""A decoder run on many sequences as one row: no padding, and a shared start once.

Only attention looks across tokens, so only it has to unpack the row. This module needs nothing but
torch and transformers, which is all that the GPU benchmark may assume.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from math import inf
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
# A CPU's causal kernel works out 512 keys at a time, masked or not. At these lengths it is faster
# to give it a few queries at once, with only the keys that they see.
_STEPPED_ON_CPU, _STEP = range(129, 1025), 64
_WORTH_SHARING = 16  # tokens


class Block(NamedTuple):
    """Sequences that attend together, padded to one width."""

    rows: int
    width: int
    asking: int  # the last so many tokens of each; the others attend in another block
    stepped: bool


class Packing(NamedTuple):
    """N distinct tokens, how to spread them over the blocks' keys and queries, and the way back.

    As a tuple, it follows the hidden states from one GPU to the next.
    """

    ids_n: Tensor
    positions_n: Tensor
    read_r: Tensor  # the tokens whose last states are wanted
    keys_p: Tensor
    queries_q: Tensor
    home_n: Tensor
    blocks: tuple[Block, ...]


def enable_packing(model: PreTrainedModel) -> ExitStack:
    """If the model is one that it is safe for. Called in the usual way, it still works as SDPA.

    Closing the result, which nobody has to, leaves the model as it was.
    """
    undo, config = ExitStack(), model.config
    if (
        config.model_type in PACKABLE
        and type(model).__module__.startswith("transformers.models.")
        and config._attn_implementation == "sdpa"
        and getattr(config, "is_causal", True)
        and not getattr(config, "use_bidirectional_attention", False)
        and "longrope" not in str(config.rope_parameters)  # which follows the row's longest
    ):
        config._attn_implementation = PACKED
        undo.callback(setattr, config, "_attn_implementation", "sdpa")
        layer, sparing = cast(Any, model.base_model).layers[-1], _OnlyWhereRead()
        undo.enter_context(layer.register_forward_pre_hook(sparing.note, with_kwargs=True))
        undo.enter_context(layer.mlp.register_forward_pre_hook(sparing.narrow))
        undo.enter_context(layer.mlp.register_forward_hook(sparing.widen))
    return undo


def is_packing(model: PreTrainedModel) -> bool:
    return bool(model.config._attn_implementation == PACKED)


def packed_batches(
    items: Sequence[Sequence[list[int]]], token_budget: int, most: int
) -> list[list[int]]:
    """Groups the positions of items, each some sequences, so that equal starts are together."""
    sizes = [sum(map(len, item)) for item in items]
    batches: list[list[int]] = [[]]
    tokens = shared = 0
    for at in sorted(range(len(items)), key=lambda at: list(items[at])):
        batch, before = batches[-1], shared
        shared = shared_start(items[at][0], items[batch[-1]][0]) if batch else 0
        if batch and (tokens + sizes[at] > token_budget or len(batch) == most):
            belongs = len(batch) > 1 and shared > before + _WORTH_SHARING
            moves = belongs and sizes[batch[-1]] + sizes[at] <= token_budget
            batches.append([batch.pop()] if moves else [])
            tokens = sum(sizes[moved] for moved in batches[-1])
        batches[-1].append(at)
        tokens += sizes[at]
    return batches if items else []


def batch_tokens_on(device: torch.device) -> int:
    """For a pass without gradients. A CPU gains nothing from more."""
    return 2048 if device.type == "cpu" else 16384


def packed_rewards(
    model: PreTrainedModel, sequences: Sequence[list[int]], on: torch.device
) -> Tensor:
    """The head's output at the last token of each sequence."""
    head = cast(nn.Module, model.score)
    return cast(Tensor, head(packed_states(model, pack(sequences, on)))[:, 0])


def packed_states(model: PreTrainedModel, packing: Packing) -> Tensor:
    """The last hidden states of the tokens that are read."""
    output = model.base_model(
        input_ids=packing.ids_n[None],
        position_ids=packing.positions_n[None],
        # A mask with four dimensions is passed on as it is, which saves making an N by N one.
        attention_mask=torch.empty(1, 1, 0, 0, device=packing.ids_n.device),
        use_cache=False,
        packing=packing,
    )
    state_nd: Tensor = output.last_hidden_state[0]
    return state_nd[packing.read_r.to(state_nd.device)]


def pack(
    sequences: Sequence[list[int]], on: torch.device, read: Sequence[int] | None = None
) -> Packing:
    """`read` is how many of each sequence's last tokens are read; by default, one."""
    ids: list[int] = []
    positions: list[int] = []
    paths: dict[int, Tensor] = {}  # where each of a sequence's tokens is in the row
    previous: list[int] = []
    path = torch.empty(0, dtype=torch.long)
    blocks: list[Block] = []
    places: list[Tensor] = []  # of each block's tokens in the row
    unstepped: list[Tensor] = []
    # In sorted order, no earlier sequence shares more of a start than the one just before.
    for at in sorted(range(len(sequences)), key=sequences.__getitem__):
        own = sequences[at]
        shared = shared_start(own, previous)
        fresh = torch.arange(len(ids), len(ids) + len(own) - shared)
        path = paths[at] = torch.cat([path[:shared], fresh])
        ids += own[shared:]
        positions += range(shared, len(own))
        previous = own
        if on.type != "cpu" or len(own) not in _STEPPED_ON_CPU:
            unstepped.append(path)
        elif len(fresh):
            blocks.append(Block(1, len(own), len(fresh), stepped=True))
            places.append(path[None])

    # Padding is on the right, where causal attention never looks, so it needs no mask.
    for group in _alike(unstepped, _ALIKE_ON_CPU if on.type == "cpu" else _ALIKE_ON_GPU):
        blocks.append(Block(len(group), len(group[0]), len(group[0]), stepped=False))
        places.append(pad_sequence(group, batch_first=True, padding_value=-1))
    asking = (own[:, -block.asking :] for block, own in zip(blocks, places, strict=True))
    queries_q = torch.cat([own.flatten() for own in asking])
    real = (queries_q >= 0).nonzero()[:, 0]
    nowhere_n = torch.full((len(ids),), len(queries_q))
    counts = read or [1] * len(sequences)
    return Packing(
        torch.tensor(ids, device=on),
        torch.tensor(positions, device=on),
        torch.cat([paths[at][-count:] for at, count in enumerate(counts)]).to(on),
        torch.cat([own.flatten() for own in places]).clamp(min=0).to(on),
        queries_q.clamp(min=0).to(on),
        nowhere_n.scatter_reduce(0, queries_q[real], real, "amin").to(on),
        tuple(blocks),
    )


def _alike(paths: list[Tensor], share: float) -> list[list[Tensor]]:
    """Groups in which none is shorter than that share of the first."""
    groups: list[list[Tensor]] = []
    for path in sorted(paths, key=len, reverse=True):
        if not groups or len(path) < share * len(groups[-1][0]):
            groups.append([])
        groups[-1].append(path)
    return groups


class _OnlyWhereRead:
    """Spares the last layer's MLP the tokens that nothing reads, as no later layer sees them."""

    _packing: Packing | None = None

    def note(self, _: nn.Module, __: object, options: dict[str, Any]) -> None:
        self._packing = options.get("packing")

    def narrow(self, _: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
        if self._packing is None:
            return None
        self._read = self._packing.read_r.unique().to(inputs[0].device)
        return inputs[0][:, self._read]

    def widen(self, _: nn.Module, __: object, output: Tensor) -> Tensor | None:
        if self._packing is None:
            return None
        zeros = output.new_zeros(1, len(self._packing.ids_n), output.shape[-1])
        return zeros.index_copy(1, self._read.to(output.device), output)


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
    asked = [block.rows * block.asking for block in packing.blocks]
    seen = [block.rows * block.width for block in packing.blocks]
    spread = (
        heads[0].transpose(0, 1).index_select(0, places).split(sizes)
        for heads, places, sizes in (
            (query, packing.queries_q, asked),
            (key, packing.keys_p, seen),
            (value, packing.keys_p, seen),
        )
    )
    window, attended = options.get("sliding_window"), list[Tensor]()
    for block, *parts in zip(packing.blocks, *spread, strict=True):
        q, k, v = (part.unflatten(0, (block.rows, -1)).transpose(1, 2) for part in parts)
        if block.stepped:
            attended += _in_steps(q, k, v, window, options)
            continue
        mask = _sees(block.width, block.width, window, q) if block.width > (window or inf) else None
        attended.append(sdpa_attention_forward(module, q, k, v, mask, **options)[0].flatten(0, 1))
    return torch.cat(attended).index_select(0, packing.home_n)[None], None


def _in_steps(
    q: Tensor, k: Tensor, v: Tensor, window: int | None, options: dict[str, Any]
) -> Iterator[Tensor]:
    """The attention of one sequence's last tokens."""
    end = k.shape[2] - q.shape[2]
    mask = torch.where(_sees(_STEP, k.shape[2], window, q), 0.0, -inf).to(v.dtype)
    for few in q.split(_STEP, dim=2):
        end += few.shape[2]
        yield nn.functional.scaled_dot_product_attention(
            few,
            k[:, :, :end],
            v[:, :, :end],
            mask[:, :, -few.shape[2] :, -end:],
            options.get("dropout", 0.0),
            scale=options.get("scaling"),
            enable_gqa=True,
        )[0].transpose(0, 1)


def _sees(queries: int, keys: int, window: int | None, like: Tensor) -> Tensor:
    """Which keys each of the last so many tokens attends to."""
    sees = like.new_ones(1, 1, queries, keys, dtype=torch.bool).tril(keys - queries)
    return sees.triu(keys - queries + 1 - window) if window else sees


AttentionInterface.register(PACKED, _attend)
AttentionMaskInterface.register(PACKED, sdpa_mask)
