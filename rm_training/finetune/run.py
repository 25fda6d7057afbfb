"""A fine-tuning run from votes to a saved reward model."""

import math
import shutil
from pathlib import Path

import polars as pl
import torch

from autoeval.errors import InputError, needing_room
from autoeval.models.devices import announce_device, compute_dtype, free_memory, needing_memory
from autoeval.runtime.progress import note
from data_schemas.finetune import FineTuned, FineTuneRun, FineTuneSettings, Progress
from rm_training.dataset import TrainingSet
from rm_training.finetune.checkpoints import Checkpoints
from rm_training.finetune.folder import RunFolder, backbone_version, data_version, require_one_run
from rm_training.finetune.model import VoteModel
from rm_training.finetune.processes import Processes, needing_the_others
from rm_training.finetune.schedule import Schedule, peak_rate
from rm_training.finetune.tokens import TokenFile, write_tokens
from rm_training.finetune.trainer import Trainer
from rm_training.launcher import is_main_process
from rm_training.outcomes import DECISIVE


@needing_the_others()
def fine_tune(
    data: TrainingSet,
    backbone: str,
    settings: FineTuneSettings,
    out: Path,
    seed: int,
    offsets: tuple[float, float] | None = None,
    for_images: bool = False,
) -> FineTuned:
    """Trains on the split "train", stops early on "validation", and saves a checkpoint in `out`.

    Calling it again with the same arguments resumes, or returns the finished result. Under a
    launcher every process calls it, and all return once the model is saved.

    Args:
        backbone: A folder or hub name. A reward model keeps its head.
        offsets: The tie and both-bad offsets to start from, when `backbone` was trained with them.
        for_images: Whether the votes hold images, for a backbone that can be read either way.
    """
    votes = data.index.lazy().filter(pl.col("split") == "train")
    mean_weight = votes.select(pl.col("weight").mean()).collect().item()
    if not mean_weight:
        raise InputError(
            f"None of the {data.index.height} battles is in the training split with a weight above "
            "zero. Give more votes, or hold out fewer."
        )
    processes, folder = Processes(), RunFolder(out)
    run = FineTuneRun(
        backbone=backbone,
        backbone_version=backbone_version(backbone, settings.trust_remote_code),
        data=data_version(data.index),
        seed=seed,
        for_images=for_images,
        offsets=offsets,
        settings=settings,
    )
    require_one_run(processes.gathered(run))
    if is_main_process():
        folder.clear_unfinished()
    with needing_room(out):
        processes.require_shared(out)
        run = folder.continued(run)
        processes.wait()
        if run.result and (out / "config.json").exists():
            return run.result
        with needing_memory(
            "The device ran out of memory. Turn gradient_checkpointing on or, with several "
            "processes, lower micro_batch_tokens, and run again to resume. If that is not "
            "enough, train into a new folder with a lower max_length, or with tuning lora."
        ):
            rates = _rate_offsets(votes)
            progress = _trainer(data, run, folder, processes).train(rates, mean_weight)
        free_memory()
        if is_main_process():
            _export(folder, progress, compute_dtype(settings.precision, processes.device))
        processes.wait()
    result = folder.read().result
    assert result is not None
    return result


def _trainer(
    data: TrainingSet, run: FineTuneRun, folder: RunFolder, processes: Processes
) -> Trainer:
    settings = run.settings
    dtype = compute_dtype(settings.precision, processes.device)
    # Weights that learn stay float32, where small updates survive. FSDP wants a single dtype.
    sharded = settings.distribution == "fsdp"
    stored = torch.float32 if settings.tuning == "full" or sharded else dtype
    if is_main_process():
        what = (
            f"Each of {processes.count} training processes" if processes.count > 1 else "Training"
        )
        announce_device(what, processes.device.type, dtype)
    model = VoteModel(run, stored, hollow=sharded and processes.rank > 0)
    if model.network.sees_images and sharded:
        # FSDP takes no scalar like CLIP's scale, and hangs if one process skips the vision tower.
        raise InputError(
            f"{run.backbone} sees images, and cannot be sharded with fsdp. Use ddp, with tuning "
            "lora if it does not fit."
        )
    if dtype == torch.bfloat16:
        model.network.compute_in_bf16(processes.device)
    if settings.gradient_checkpointing:
        model.recompute_activations()
    if is_main_process():
        head = "a new head" if model.network.new_weights else "its own head"
        note(f"Fine-tuning {run.backbone} with {head}, on up to {model.encoder.max_length} tokens.")
        # Images are named by their paths, which may have changed since the run began.
        reusable = TokenFile(folder.tokens, "train").exists() and not model.network.sees_images
        if run.counts is None or not reusable:
            # Counts vouch for the token files, so none may stand while those are written.
            folder.write(run.model_copy(update={"counts": None, "result": None}))
            counts = write_tokens(data, model.encoder, folder.tokens)
            run = run.model_copy(update={"counts": counts})
        folder.write(run)
    processes.wait()
    return Trainer(model, run, folder, processes)


def _export(folder: RunFolder, progress: Progress, trained_in: torch.dtype) -> None:
    """Builds the model anew, whole and in float32, so that merging rounds no update away."""
    run = folder.read()
    assert run.counts is not None
    model = VoteModel(run, torch.float32)
    Checkpoints(folder.checkpoints).restore_best(model.trained(), progress)
    model.export(folder.out)
    tie, both_bad = model.offsets_2.tolist()
    planned = Schedule(run.settings, TokenFile(folder.tokens, "train"), run.seed).steps
    result = FineTuned(
        tie=tie,
        both_bad=both_bad,
        steps=progress.step,
        best_step=progress.best_step,
        stopped_early=progress.step < planned,
        validation_loss=progress.best_loss,
        max_length=model.encoder.max_length,
        learning_rate=peak_rate(run.settings, model.model.config),
        precision="bf16" if trained_in == torch.bfloat16 else "float32",
        attention=str(model.model.config._attn_implementation),
        **run.counts.model_dump(),
    )
    folder.write(run.model_copy(update={"result": result}))
    shutil.rmtree(folder.tokens)  # users' text, which must not travel with the model


def _rate_offsets(votes: pl.LazyFrame) -> tuple[float, float]:
    """The offsets at which rewards of zero give the observed rates of ties and both-bad."""
    weight, outcome = pl.col("weight") / pl.col("weight").mean(), pl.col("outcome")
    odds = votes.select(
        (
            ((weight * (outcome == name)).sum() + 0.5)
            / ((weight * (DECISIVE & pl.col(f"offers_{name}"))).sum() / 2 + 0.5)
        ).alias(name)
        for name in ("tie", "both_bad")
    )
    tie, both_bad = odds.collect().row(0)
    return math.log(tie), math.log(both_bad)
