"""The accelerator, if there is one. torch is imported late."""

import gc
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def best_device() -> "torch.device":
    import torch

    return torch.device(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def free_memory() -> None:
    """Gives back the memory of a model that nothing refers to any more."""
    import torch

    gc.collect()
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()
