"""Linear layers in 8-bit integers, for scoring on an x86 CPU."""

import math
import platform
from typing import cast

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from autoeval.errors import InputError

_WEIGHT_LEVELS = 127
_INPUT_LEVELS = 63  # without VNNI, a CPU adds two products in 16 bits, which more would overflow
_ZERO = _INPUT_LEVELS + 1
_BLOCK = 32


class Int8Linear(nn.Module):
    """Each token has its own scale: with one for a batch, a reward would move with the batch.

    Inputs and weights are rotated alike, which leaves their product as it is and spreads a language
    model's few huge activations, so that they do not take up all the levels.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        block = math.gcd(linear.in_features, _BLOCK)
        self._rotation = torch.tensor(hadamard(block), dtype=torch.float32) / math.sqrt(block)
        weight = self._rotated(linear.weight.detach())
        self._scales = _largest(weight)[:, 0] / _WEIGHT_LEVELS
        whole = (weight / self._scales[:, None]).round().to(torch.int8)
        self._weight = torch.ops.onednn.qlinear_prepack(whole, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        rows = self._rotated(inputs)
        scales = _largest(rows) / _INPUT_LEVELS
        whole = rows.div_(scales).add_(_ZERO + 0.5).to(torch.uint8)
        weights = (self._weight, self._scales, self._zeros, None)
        product = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, _ZERO, *weights, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(scales)
        if self.bias is not None:
            product += self.bias
        return cast(Tensor, product.unflatten(0, inputs.shape[:-1]))

    def _rotated(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(-1, rows.shape[-1])


def to_int8(backbone: nn.Module, device: torch.device) -> None:
    if device.type != "cpu" or platform.machine().lower() not in ("x86_64", "amd64"):
        raise InputError(
            f"int8 is for x86 CPUs, and this model would run on {device.type} "
            f"({platform.machine()}). Leave the precision unset."
        )
    for parent in list(backbone.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, Int8Linear(child))


def _largest(rows: Tensor) -> Tensor:
    return rows.abs().amax(dim=1, keepdim=True).clamp(min=1e-12)
