"""One forward pass of a decoder, with every write to its residual stream recorded or changed."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from autoeval.errors import InputError
from autoeval.models.devices import needing_memory

Edit = Callable[[Tensor], Tensor]

_TOLERANCE = 1e-3  # relative; what rounding cannot explain


@dataclass(frozen=True)
class Trace:
    writes: dict[str, Tensor]  # tokens x width, for "embed", "attn_0", "mlp_0", ...
    residual_td: Tensor  # their sum, before the final norm
    rewards_t: Tensor  # the readout at every token; the last is the reward


class Probe:
    """A decoder, and the direction and bias that turn its last hidden state into a reward."""

    def __init__(self, model: PreTrainedModel, direction_d: Tensor, bias: float) -> None:
        self.name = model.name_or_path or type(model).__name__
        self._decoder = model.base_model
        self._direction_d, self._bias = direction_d.detach().float(), bias
        self.width = len(direction_d)
        stacks = [child for child in self._decoder.children() if isinstance(child, nn.ModuleList)]
        self._norm = _child(self._decoder, "norm", "ln_f", "final_layer_norm")
        if not stacks or self._norm is None:
            raise unsupported(self.name, "it is not a decoder with a final norm")
        self._first_layer, self.layers = stacks[0][0], len(stacks[0])
        self._writers: dict[str, nn.Module] = {}
        for number, layer in enumerate(stacks[0]):
            if _child(layer, "post_feedforward_layernorm"):  # Gemma norms each write
                blocks = [
                    _child(layer, f"post_{name}_layernorm") for name in ("attention", "feedforward")
                ]
            else:
                blocks = [_child(layer, "self_attn", "attn", "attention"), _child(layer, "mlp")]
            for kind, block in zip(("attn", "mlp"), blocks, strict=True):
                if block is None:
                    raise unsupported(self.name, f"layer {number} has no {kind} block")
                self._writers[f"{kind}_{number}"] = block

    @property
    def sites(self) -> list[str]:
        return ["embed", *self._writers]

    @needing_memory()
    def run(self, ids: list[int], edits: Mapping[str, Edit] | None = None) -> Trace:
        edits, seen = edits or {}, dict[str, Tensor]()
        home = self._direction_d.device  # the layers may be on several
        if unknown := edits.keys() - set(self.sites):
            raise InputError(
                f"There is no site {min(unknown)!r}. Use one of: {', '.join(self.sites)}."
            )

        def tap(site: str, _: nn.Module, *values: Any) -> Any:
            """A pre-hook's inputs or a hook's output: a tensor, or a tuple that starts with one."""
            value = values[-1]
            first = value[0] if isinstance(value, tuple) else value
            write_td = first[0].to(home)
            seen[site] = edits[site](write_td) if site in edits else write_td
            first = seen[site][None].to(first.device)
            return (first, *value[1:]) if isinstance(value, tuple) else first

        assert self._norm is not None
        with ExitStack() as hooks:
            hooks.enter_context(self._first_layer.register_forward_pre_hook(partial(tap, "embed")))
            hooks.enter_context(self._norm.register_forward_pre_hook(partial(tap, "residual")))
            for site, block in self._writers.items():
                hooks.enter_context(block.register_forward_hook(partial(tap, site)))
            tokens = torch.tensor([ids], device=home)
            hidden_td = self._decoder(tokens, use_cache=False).last_hidden_state[0].to(home)
        residual_td = seen.pop("residual")
        if (sum(seen.values()) - residual_td).norm() > _TOLERANCE * residual_td.norm():
            raise unsupported(self.name, "its blocks' outputs do not add up to its residual stream")
        return Trace(seen, residual_td, hidden_td @ self._direction_d + self._bias)

    def through_norm(self, residual_d: Tensor) -> tuple[Tensor, float]:
        """u and c with reward = u . residual + c: the final norm, at this residual's own scale."""
        norm: Any = self._norm
        home, residual_d = residual_d.device, residual_d.to(next(norm.parameters(), residual_d))
        reward_d = self._direction_d.to(residual_d)
        centring = isinstance(norm, nn.LayerNorm)
        # Read off the module: an RMS norm's gain is its weight in some, and 1 + weight in others.
        gain_d = norm.weight if centring else norm(torch.ones_like(residual_d))
        shift_d = norm.bias if centring and norm.bias is not None else torch.zeros_like(residual_d)
        unscaled_d = gain_d * (residual_d - residual_d.mean() * centring)
        scale = (norm(residual_d) - shift_d) @ unscaled_d / (unscaled_d @ unscaled_d)
        direction_d = reward_d * gain_d * scale
        constant = float(reward_d @ shift_d) + self._bias
        return (direction_d - direction_d.mean() * centring).to(home), constant


def unsupported(name: str, reason: str) -> InputError:
    return InputError(
        f"{name} cannot be inspected: {reason}. The lens reads decoders such as Llama, Qwen, Gemma "
        "and GPT-2, with a linear head or a verdict."
    )


def _child(module: nn.Module, *names: str) -> nn.Module | None:
    children = dict(module.named_children())
    return next((children[name] for name in names if name in children), None)
