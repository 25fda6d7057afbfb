"""Checkpoints as whole tensors in safetensors files, so any number of processes can resume them."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from autoeval.errors import InputError, refuse_newer
from autoeval.runtime.files import replacing
from autoeval.runtime.hashing import digest
from data_schemas.finetune import Progress
from rm_training.finetune.processes import placed_like, whole
from rm_training.launcher import is_main_process

FORMAT_VERSION = 2  # version 1 has no checksum

Weights = Mapping[str, nn.Parameter]


class Checkpoints:
    """The last step's weights, optimiser state and progress, and the best step's weights."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.last = folder / "last.safetensors"

    def save(self, weights: Weights, optimiser: torch.optim.Optimizer, progress: Progress) -> None:
        tensors = _gathered(weights)
        best = self._best(progress)
        if progress.best_step == progress.step:
            _write(tensors, progress, best)
        moments = {
            f"{name}/{key}": value
            for name, weight in weights.items()
            for key, value in optimiser.state.get(weight, {}).items()
        }
        _write(tensors | _gathered(moments), progress, self.last)
        # Only now: until `last` is replaced, a resumed run needs the best that the old one names.
        if is_main_process():
            for path in set(self._folder.glob("best-*.safetensors")) - {best}:
                path.unlink()

    def resume(self, weights: Weights, optimiser: torch.optim.Optimizer) -> Progress:
        trained = [weight for group in optimiser.param_groups for weight in group["params"]]
        numbers = {id(weight): at for at, weight in enumerate(trained)}
        state: dict[int, dict[str, Tensor]] = {}
        with _open(self.last) as file:
            _restore(weights, file)
            for key in file.keys():  # noqa: SIM118 (not a dict)
                name, _, moment = key.partition("/")
                if moment:
                    value, weight = file.get_tensor(key), weights[name]
                    value = value if moment == "step" else placed_like(value, weight)
                    # A view would keep the file mapped, and Windows could not replace it.
                    state.setdefault(numbers[id(weight)], {})[moment] = value.clone()
            progress = Progress.model_validate_json(file.metadata()["progress"])
        # The optimiser knows where `step` belongs: a fused one needs it on the weight's device.
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        with _open(self._best(progress)):  # damage must show now, and not after the last step
            return progress

    def restore_best(self, weights: Weights, progress: Progress) -> None:
        with _open(self._best(progress)) as file:
            _restore(weights, file)

    def _best(self, progress: Progress) -> Path:
        return self._folder / f"best-{progress.best_step}.safetensors"


def _gathered(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    kept = {}
    for name, tensor in tensors.items():
        gathered = whole(tensor)
        if is_main_process():
            kept[name] = gathered.cpu().contiguous()
    return kept


def _write(tensors: dict[str, Tensor], progress: Progress, path: Path) -> None:
    if is_main_process():
        with replacing(path) as scratch:
            about = {"format_version": str(FORMAT_VERSION), "progress": progress.model_dump_json()}
            about["checksum"] = _checksum(about, tensors, tensors.__getitem__)
            save_file(tensors, scratch, about)


def _checksum(about: dict[str, str], names: Iterable[str], read: Callable[[str], Tensor]) -> str:
    """Of all that a file says. Within it, the two cannot be parted by a kill or a copy."""

    def summary(tensor: Tensor) -> tuple[str, tuple[int, ...], int]:
        content = tensor.reshape(-1).view(torch.uint8).numpy()
        return str(tensor.dtype), tensor.shape, zlib.crc32(content.data)

    return digest([about, {name: summary(read(name)) for name in names}])


@contextmanager
def _open(path: Path) -> Iterator[safe_open]:
    def damaged(reason: object) -> InputError:
        return InputError(
            f"The checkpoint {path} is missing or damaged ({reason}). Restore it, or delete "
            f"{path.parent} to train from the start."
        )

    try:
        file = safe_open(path, "pt")
    except (OSError, SafetensorError) as error:
        raise damaged(error) from error
    with file:
        about = file.metadata() or {}
        version, checksum = about.get("format_version", ""), about.pop("checksum", None)
        if version.isdecimal():
            refuse_newer(path, int(version), FORMAT_VERSION)
        unchecked = version == "1" and checksum is None
        if not unchecked and checksum != _checksum(about, file.keys(), file.get_tensor):
            raise damaged("it does not match its checksum")
        yield file


@torch.no_grad()
def _restore(weights: Weights, file: safe_open) -> None:
    for name, weight in weights.items():
        weight.copy_(placed_like(file.get_tensor(name), weight))
