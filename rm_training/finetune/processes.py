"""Several processes as one trainer. Under `accelerate launch` or torchrun each runs all of it."""

import atexit
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import torch
from accelerate import PartialState
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

from autoeval.errors import InputError, RunError

T = TypeVar("T")

_TIMEOUT = timedelta(minutes=30)  # for a process that never joins, or whose machine falls silent
_LONG_WAIT = timedelta(hours=12)  # while the main process tokenises


class Processes:
    """This process's place among those that train together."""

    def __init__(self) -> None:
        joined = distributed.is_initialized()
        state = PartialState(cpu=not torch.accelerator.is_available(), timeout=_TIMEOUT)
        if distributed.is_initialized() and not joined:
            atexit.register(state.destroy_process_group)
        self.device = torch.device("cpu") if state.device.type == "cpu" else state.device
        self.count: int = state.num_processes
        self.rank: int = state.process_index
        self._patient = _patient(distributed.group.WORLD) if self.count > 1 else None

    def wait(self) -> None:
        if self.count > 1:
            distributed.barrier(self._patient)

    def gathered(self, own: T) -> list[T]:
        """Every process's value, by rank."""
        values = [own] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, own, self._patient)
        return values

    def require_shared(self, folder: Path) -> None:
        """A folder of one name on two disks could hold other tokens and checkpoints on each."""
        if self.count == 1:
            return
        probe = folder / self.gathered(f".{uuid4().hex}.partial")[0]
        folder.mkdir(parents=True, exist_ok=True)
        if self.rank == 0:
            probe.touch()
        self.wait()
        found = self.gathered(probe.exists())
        if self.rank == 0:
            probe.unlink()
        if not all(found):
            raise InputError(
                f"Training process {found.index(False)} does not see the main process's files in "
                f"{folder}. Give every machine the same --out, on a disk that they share."
            )

    def total(self, part: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(part)
        return part

    def replicate(self, module: nn.Module) -> nn.Module:
        """DDP: every process holds the whole model."""
        module.to(self.device)
        if self.count == 1:
            return module
        return DistributedDataParallel(module, find_unused_parameters=True)

    def shard(self, module: nn.Module, layer_classes: set[str]) -> nn.Module:
        """FSDP: weights, gradients and optimiser state are split, and gathered layer by layer.

        Only the main process's module needs values. It sends each of the others its part.
        """
        loaded = {name: weight.detach() for name, weight in module.named_parameters()}
        mesh = init_device_mesh(self.device.type, (self.count,))
        for layer in reversed(list(module.modules())):
            if type(layer).__name__ in layer_classes:
                fully_shard(layer, mesh=mesh)
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
        if self.rank:
            module.to_empty(device=self.device)
        for name, weight in module.named_parameters():
            value = loaded.pop(name)
            value = torch.empty_like(value, device=self.device) if self.rank else value
            weight.detach().copy_(distribute_tensor(value, mesh, [Shard(0)]))
        for _, buffer in module.named_buffers(remove_duplicate=False):
            distributed.broadcast(buffer, src=0)
        return module


@cache
def _patient(_world: object) -> Any:
    """The same processes with a long timeout. Made once: making it waits even for a dead one."""
    return distributed.new_group(timeout=_LONG_WAIT)


@contextmanager
def needing_the_others() -> Iterator[None]:
    """Explains a lost process. Gloo gives it only as words, in a plain RuntimeError."""
    try:
        yield
    except RunError:
        raise
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "/gloo/" not in str(error):
            raise
        raise RunError(
            "Another training process has stopped or cannot be reached. Look "
            "for the cause in its output, and run the command again on every machine to resume."
        ) from error


def accumulating(module: nn.Module, more_to_come: bool) -> AbstractContextManager[object]:
    """Puts off DDP's exchange of gradients until a step's last micro-batch."""
    if more_to_come and isinstance(module, DistributedDataParallel):
        return module.no_sync()
    return nullcontext()


def whole(tensor: Tensor) -> Tensor:
    """The tensor, gathered if it is sharded. Every process has to ask."""
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach()


def placed_like(value: Tensor, parameter: Tensor) -> Tensor:
    """This process's part of a whole tensor."""
    if isinstance(parameter, DTensor):
        mesh = parameter.device_mesh
        return distribute_tensor(value, mesh, parameter.placements, src_data_rank=None)
    return value.to(parameter.device)
