"""Several processes as one trainer. Under `accelerate launch` or torchrun each runs all of it."""

import atexit
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta

import torch
from accelerate import PartialState
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

_TIMEOUT = timedelta(hours=12)  # the others wait while the main process tokenises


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

    def wait(self) -> None:
        if self.count > 1:
            distributed.barrier()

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
