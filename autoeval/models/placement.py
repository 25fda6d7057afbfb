"""Putting a loaded model on one device, or across several when it fits none of them."""

from typing import Any

import torch

from autoeval.errors import RunError
from autoeval.models.devices import announce_model, best_device, needing_memory

_MOST_OF_ONE = 0.85  # of a GPU's free memory; the rest is for activations
_SHARES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)  # the least that holds it leaves every GPU most room


def place(model: Any, name: str, dtype: object = None) -> Any:
    """Takes a transformers model on the CPU. `dtype` is what it computes in, if not its own."""
    device, size = best_device(), model.get_memory_footprint()
    too_large = (
        f"{name} has {size / 2**30:.1f} GiB of weights, more than is free on the GPUs that this "
        "process sees. Free them, show it more with CUDA_VISIBLE_DEVICES, or use a smaller model. "
        "A Ray worker sees only one, so leave --workers out."
    )
    with needing_memory(too_large):
        if (count := torch.accelerator.device_count()) < 2:
            torch.nn.Module.to(model, device)
        elif (gpu := _first_with_room(size, count)) is not None:
            torch.nn.Module.to(model, torch.device(device.type, gpu))
        elif gpus := _split(model, size, count):
            from accelerate import dispatch_model

            device_map = {part: f"{device.type}:{gpu}" for part, gpu in gpus.items()}
            dispatch_model(model, device_map, skip_keys=model._skip_keys_device_placement)
            model.hf_device_map = device_map
        else:
            raise RunError(too_large)
    announce_model(name, model, dtype)
    return model


def _free(gpu: int) -> int:
    torch.accelerator.empty_cache()
    return torch.accelerator.get_memory_info(gpu)[0]


def _first_with_room(size: int, count: int) -> int | None:
    """Asks no further GPU than it must, as asking takes some of its memory."""
    return next((gpu for gpu in range(count) if size <= _MOST_OF_ONE * _free(gpu)), None)


def _split(model: Any, size: int, count: int) -> dict[str, int]:
    """The GPU of each part; empty if they do not all fit.

    Heads stay beside the embeddings, which they may share weights with, and beside each other.
    """
    from accelerate import infer_auto_device_map

    body, free = model.base_model, [_free(gpu) for gpu in range(count)]
    prefix = "" if body is model else f"{model.base_model_prefix}."
    outside = [*model.named_children(), *model.named_parameters(recurse=False)] if prefix else []
    heads = [name for name, part in outside if part is not body]
    for share in _SHARES:
        room: dict[Any, Any] = {gpu: int(share * each) for gpu, each in enumerate(free)}
        room[0] = max(0, room[0] - size + body.get_memory_footprint())
        gpus: dict[str, Any] = infer_auto_device_map(
            body, room, no_split_module_classes=list(model._no_split_modules or ())
        )
        if "disk" not in gpus.values():
            inside = {f"{prefix}{part}".rstrip("."): gpu for part, gpu in gpus.items()}
            return inside | dict.fromkeys(heads, next(iter(gpus.values())))
    return {}
