"""The accelerator, if there is one. torch is imported late."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from autoeval.errors import RunError
from data_schemas.judges import ScoringPrecision

if TYPE_CHECKING:
    import torch


def best_device() -> "torch.device":
    import torch

    return torch.device(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def compute_dtype(precision: ScoringPrecision, device: "torch.device") -> "torch.dtype":
    import torch

    if precision == "auto" and device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if precision == "bf16" else torch.float32


@contextmanager
def needing_memory(
    message: str = "The GPU ran out of memory. Lower --judge-max-length, or use a smaller model.",
) -> Iterator[None]:
    """Explains a device that is full."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(message) from error


def free_memory() -> None:
    """Gives back the memory of a model that nothing refers to any more."""
    import torch

    gc.collect()
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()
