"""RMSNorm for training on a CPU, where torch has no kernel for it and takes some sixteen passes."""

from types import MethodType
from typing import Any, cast

import torch
from torch import Tensor, nn

# Each is tested against its own forward pass. Others differ, such as Gemma's, which adds one.
FUSABLE = frozenset(
    f"transformers.models.{name.lower()}.modeling_{name.lower()}.{name}RMSNorm"
    for name in ("Llama", "Mistral", "Olmo2", "Qwen2", "Qwen3", "SmolLM3")
)


def fuse_norms(model: nn.Module) -> None:
    for module in model.modules():
        if f"{type(module).__module__}.{type(module).__name__}" in FUSABLE:
            module.forward = MethodType(_forward, module)


def _forward(norm: Any, states: Tensor) -> Tensor:
    if states.is_cpu and states.dtype == norm.weight.dtype == torch.float32:
        return cast(Tensor, cast(Any, _RmsNorm).apply(states, norm.weight, norm.variance_epsilon))
    return cast(Tensor, type(norm).forward(norm, states))


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, weight_d: Tensor, epsilon: float) -> Tensor:
        squares: Tensor = torch.linalg.vector_norm(states, dim=-1, keepdim=True).square()
        scales = (squares / len(weight_d) + epsilon).rsqrt()
        context.save_for_backward(states, weight_d, scales)
        return (states * scales).mul_(weight_d)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, None]:
        """LayerNorm's kernel at a mean of zero, with its term for the mean put back."""
        (gradient,), (states, weight_d, scales) = gradients, context.saved_tensors
        moments, wanted = (torch.zeros_like(scales), scales), [True, weight_d.requires_grad, False]
        of_states, of_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, states, weight_d.shape, *moments, weight_d, None, wanted
        )
        with torch.autocast("cpu", enabled=False):
            mean = (gradient @ weight_d)[..., None] / len(weight_d)
        return of_states.add_(scales * mean), of_weight, None
