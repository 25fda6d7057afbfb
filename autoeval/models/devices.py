"""The accelerator, if there is one. torch is imported late."""

import ctypes
import gc
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from autoeval.errors import RunError, brief
from autoeval.runtime.progress import note
from data_schemas.judges import ScoringPrecision

if TYPE_CHECKING:
    import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_FULL = ("out of memory", "can't allocate memory")  # Apple's GPUs and CPUs have only these words
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # settings of glibc's mallopt
_KEEPING = {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
# glibc cannot say what they were. It settles on these in a process with large arrays.
_USUAL = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 2**16}

_announced: set[str] = set()


def best_device() -> "torch.device":
    import torch

    return torch.device(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def announce_device(what: str, device: "torch.device | str", dtype: object = None) -> None:
    """Says where `what` runs, once however often it is loaded, and why if no GPU was found."""
    place = "the CPU" if str(device) == "cpu" else device
    precision = f" in {str(dtype).removeprefix('torch.')}" if dtype else ""
    lines = [f"{what} runs on {place}{precision}."]
    if str(device) == "cpu":
        lines.append(why_no_gpu())
    if new := [line for line in lines if line and line not in _announced]:
        _announced.update(new)
        note(" ".join(new))


def announce_model(what: str, model: Any, dtype: object = None) -> None:
    """For a transformers model or a diffusers pipeline, which may be spread over devices."""
    places = (getattr(model, "hf_device_map", None) or {"": model.device}).values()
    names = dict.fromkeys(f"GPU {at}" if isinstance(at, int) else str(at) for at in places)
    announce_device(what, ", ".join(names), dtype or getattr(model, "base_model", model).dtype)


def why_no_gpu() -> str:
    """The cause and the fix, as a sentence. Empty if there is one."""
    import torch

    return "" if torch.accelerator.is_available() else f"No GPU is used: {_cause()}."


def _cause() -> str:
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
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(message) from error


def is_out_of_memory(error: Exception) -> bool:
    import torch

    worded = type(error) is RuntimeError and any(words in str(error) for words in _FULL)
    return worded or isinstance(error, torch.OutOfMemoryError)


@dataclass
class Batches:
    """Their size is halved for good whenever memory runs out. Only a batch of one fails."""

    size: int

    def run(
        self, items: Sequence[Item], work: Callable[[Sequence[Item]], Sequence[Result]]
    ) -> Iterator[tuple[Item, Result]]:
        """A call of `work` that fails must leave its items as they were."""
        while batch := items[: self.size]:
            results = None
            try:
                results = work(batch)
            except RuntimeError as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
            if results is None:  # outside the handler, whose traceback holds the batch's tensors
                self.size = len(batch) // 2
                note(f"Out of memory: going on with batches of {self.size}.")
                free_memory()
            else:
                yield from zip(batch, results, strict=True)
                items = items[len(batch) :]


@contextmanager
def reusing_memory(device: "torch.device") -> Iterator[None]:
    """Keeps a CPU's freed tensors for the next pass, as torch does a GPU's.

    glibc would hand them back to the system, which clears every page again when it is next used.
    """
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if device.type != "cpu" or tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in _KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)


def free_memory() -> None:
    """Gives back the memory of a model that nothing refers to any more."""
    import torch

    gc.collect()
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()
