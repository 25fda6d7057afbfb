"""Checkpoints as whole tensors in safetensors files, so any number of processes can resume them."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from autoeval.errors import InputError, refuse_newer
from autoeval.runtime.files import replacing
from data_schemas.finetune import Progress
from rm_training.finetune.processes import placed_like, whole
from rm_training.launcher import is_main_process

FORMAT_VERSION = 1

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
        with _open(self.last) as file:
            _restore(weights, file)
            for key in file.keys():  # noqa: SIM118 (not a dict)
                name, _, moment = key.partition("/")
                if moment:
                    value, weight = file.get_tensor(key).clone(), weights[name]
                    is_count = moment == "step"
                    optimiser.state[weight][moment] = (
                        value if is_count else placed_like(value, weight)
                    )
            return Progress.model_validate_json(file.metadata()["progress"])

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
            save_file(tensors, scratch, about)


def _open(path: Path) -> safe_open:
    try:
        file = safe_open(path, "pt")
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"The checkpoint {path} is missing or damaged ({error}). Restore it, or delete "
            f"{path.parent} to train from the start."
        ) from error
    refuse_newer(path, int((file.metadata() or {}).get("format_version", 1)), FORMAT_VERSION)
    return file


@torch.no_grad()
def _restore(weights: Weights, file: safe_open) -> None:
    for name, weight in weights.items():
        weight.copy_(placed_like(file.get_tensor(name), weight))
