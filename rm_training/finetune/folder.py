"""The folder of a run, and the record that lets only the same run resume in it."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from autoeval.errors import InputError
from autoeval.judges.neural.reward_model import Backbone
from autoeval.models.weights import find_weights
from autoeval.runtime.files import read_record, write_record
from data_schemas.finetune import FineTuneRun
from rm_training.finetune.tokens import SPLITS

# These change how the same sums are worked out, so a run that ran out of memory can go on.
_FREE_TO_CHANGE = {"micro_batch_tokens", "gradient_checkpointing", "distribution"}


class RunFolder:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.checkpoints = out / "checkpoints"
        self.curves = out / "tensorboard"
        self.tokens = out / "tokens"
        self._record = out / "fine-tuning.json"

    def clear_unfinished(self) -> None:
        """A checkpoint that a killed run was writing; safetensors has scratch files of its own."""
        for path in self.checkpoints.glob(".*"):
            path.unlink()

    def read(self) -> FineTuneRun:
        return read_record(FineTuneRun, self._record)

    def write(self, run: FineTuneRun) -> None:
        write_record(run, self._record)

    def continued(self, run: FineTuneRun) -> FineTuneRun:
        """The run with what it has already done here. Any other run's folder is refused."""
        if not self._record.exists():
            if (self.out / "config.json").exists() or self.checkpoints.exists():
                raise InputError(
                    f"{self.out} already holds a model or checkpoints. Choose another folder."
                )
            return run
        earlier = self.read()
        if differences := _differences(earlier, run, _FREE_TO_CHANGE):
            if earlier.result is None and not any(self.checkpoints.glob("*.safetensors")):
                return run  # no training would be lost
            raise InputError(
                f"{self.out} holds a run that cannot be resumed: {'; '.join(differences)}. Repeat "
                "that run as it was, choose another folder, or delete this one."
            )
        return earlier.model_copy(update={"settings": run.settings})


def data_version(index: pl.DataFrame) -> str:
    """A digest of the votes that training reads, whatever their order."""
    total = np.zeros(2, dtype=np.uint64)
    for rows in index.iter_slices():
        votes = rows.filter(pl.col("split").is_in(SPLITS)).select(
            "battle",
            "outcome",
            "offers_tie",
            "offers_both_bad",
            "split",
            pl.col("p_a", "weight").cast(pl.Float32),
        )
        digests = b"".join(hashlib.sha256(repr(vote).encode()).digest() for vote in votes.rows())
        total += np.frombuffer(digests, "<u8").reshape(-1, 4)[:, :2].sum(axis=0)
    return total.tobytes().hex()


def backbone_version(backbone: str, trust_remote_code: bool) -> str:
    """The hub's commit, or a digest of a folder's weights, tokenizer and template."""
    _ = Backbone(backbone, None, trust_remote_code).config  # says best why it is no backbone
    return find_weights(backbone, "config.json").version


def require_one_run(runs: Sequence[FineTuneRun]) -> None:
    """Each machine reads its own files and settings, and their gradients would mix in silence."""
    for rank, run in enumerate(runs):
        if differences := _differences(runs[0], run):
            raise InputError(
                f"From the main training process to process {rank}, {'; '.join(differences)}. "
                "Give every machine the same votes, backbone and settings."
            )


def _differences(earlier: FineTuneRun, run: FineTuneRun, free: Collection[str] = ()) -> list[str]:
    before, now = (
        each.model_dump(include={"backbone", "seed", "for_images", "offsets"})
        | each.settings.model_dump(exclude=set(free))
        for each in (earlier, run)
    )
    found = [f"{key} was {before[key]} and is {now[key]}" for key in now if before[key] != now[key]]
    if earlier.backbone == run.backbone and earlier.backbone_version != run.backbone_version:
        found.append(f"the files of {run.backbone} have changed")
    if earlier.data != run.data:
        found.append("the votes, their weights or their splits differ")
    return found
