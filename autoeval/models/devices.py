"""The accelerator, if there is one. torch is imported late."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from autoeval.errors import RunError, brief
from autoeval.runtime.progress import note
from data_schemas.judges import ScoringPrecision

if TYPE_CHECKING:
    import torch

_announced: set[str] = set()


def best_device() -> "torch.device":
    import torch

    return torch.device(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def announce_device(what: str, device: "torch.device | str", dtype: object = None) -> None:
    """Says where `what` runs, once however often it is loaded, and why if no GPU was found."""
    import torch

    place = "the CPU" if str(device) == "cpu" else device
    precision = f" in {str(dtype).removeprefix('torch.')}" if dtype else ""
    lines = [f"{what} runs on {place}{precision}."]
    if str(device) == "cpu" and not torch.accelerator.is_available():
        lines.append(f"No GPU is used: {_why_no_gpu()}.")
    if new := [line for line in lines if line not in _announced]:
        _announced.update(new)
        note(" ".join(new))


def _why_no_gpu() -> str:
    import torch

    if not torch.backends.cuda.is_built():
        return (
            f"torch {torch.__version__} is built without CUDA. If this machine has a GPU, install "
            "the build for it from pytorch.org"
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible.strip() in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides them all. Unset it to use one"
    reason = "it finds no device"
    try:
        torch.cuda.init()  # is_available keeps the driver's complaint to itself
    except RuntimeError as error:
        reason = brief(error)
    also = "" if visible is None else f", and that CUDA_VISIBLE_DEVICES={visible!r} names it"
    return (
        f"CUDA does not start ({reason}). If this machine has a GPU, check with nvidia-smi that "
        f"its driver suits torch {torch.__version__}{also}"
    )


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
