"""`train`: a reward model from files of votes."""

from functools import partial
from pathlib import Path

import polars as pl

from autoeval.data.readers import Reader, Sources, as_sources, load_votes, source_names
from autoeval.errors import InputError
from autoeval.judges.trained import CARD_FILE, TrainedJudge, check_consent
from autoeval.runtime.progress import note
from data_schemas.finetune import FineTuneSettings
from data_schemas.training import LIGHT, FeatureSettings, ModelCard, Source, TrainSettings
from pipelines.run.config import honoured, merged, write_config
from rm_training.index import index_battles, votes_digest, with_arena
from rm_training.launcher import is_main_process, meet_the_others


def train(
    votes: Sources, out: str | Path, settings: TrainSettings | None = None
) -> ModelCard | None:
    """Trains a pointwise reward model and saves it in `out`, with its card.

    Repeating a call resumes it, or returns the finished model's card. Under `accelerate launch`
    every process calls this, and all but the main one get None.
    """
    from rm_training.training import train_model  # torch

    out, settings, votes = Path(out), settings or TrainSettings(), as_sources(votes)
    previous = TrainedJudge(Path(settings.update)) if settings.update else None
    if previous:
        settings = _inheriting(settings, previous)
    if settings.backbone != LIGHT:
        meet_the_others()
    check_settings(settings, len(votes))
    reader = Reader(settings.reading)
    if len(reader.open(votes)) < sum(len(reader.open(source)) for source in votes):
        raise InputError("A file of votes is named twice. Name each once; --weight weighs it more.")
    if previous and previous.folder.resolve() == out.resolve():
        raise InputError(
            f"An update keeps the old model in {out}. Choose another folder with --out."
        )
    out.mkdir(parents=True, exist_ok=True)  # a bad path must fail before the work
    loaded = load_votes(votes, reader, names=False)
    data = index_battles([partial(loaded.text_chunks, of=source) for source in votes])

    for warning in reader.warnings:  # now, as the training may take days
        note(f"Warning: {warning}")

    settings = with_arena(settings, data.index)
    if (out / CARD_FILE).exists():
        finished = TrainedJudge(out).card
        names = [source.name for source in finished.sources]
        if (
            finished.data == votes_digest(data.index)
            and honoured(finished.settings) == honoured(settings)
            and (not settings.source_weights or names == source_names(votes))
        ):
            if is_main_process() and not (out / "train.toml").exists():  # killed just before it
                write_config(source_names(votes), settings, out / "train.toml")
            return finished
        raise InputError(
            f"{out} already holds a model trained on other votes or with other settings. Choose "
            "another folder, or delete this one."
        )
    counts = dict(data.index.group_by("source").agg(pl.col("count").sum()).iter_rows())
    weights = settings.source_weights or [1.0] * len(votes)
    sources = [
        Source(
            name=str(source),
            votes=counts[number],
            weight=weight,
            skipped_rows=sum(len(table.bad_rows) for table in reader.open(source)),
        )
        for number, (source, weight) in enumerate(zip(votes, weights, strict=True))
    ]
    if card := train_model(data, sources, settings, previous, out):
        # By name only: a model's folder gets shared, and must not hold the voters' text.
        write_config(source_names(votes), settings, out / "train.toml")
    return card


def _inheriting(settings: TrainSettings, previous: TrainedJudge) -> TrainSettings:
    """An update has the old settings unless told otherwise. Its kind and split are fixed."""
    kept = previous.card.settings.model_dump(
        include={"backbone", "reserve", "seed", *FeatureSettings.model_fields}
    )
    for name in kept.keys() & settings.model_fields_set:
        if getattr(settings, name) != kept[name]:
            raise InputError(
                f"{previous.folder} was trained with {name} = {kept[name]!r}, and an update cannot "
                f"change it to {getattr(settings, name)!r}. Leave it out, or train a new model."
            )
    check_consent(previous, settings.run_code)
    inherited = previous.card.settings.model_dump(
        exclude={"source_weights", "hold_out_newest", "reading"}
    )
    del inherited["fine_tune"]["trust_remote_code"]  # a folder must not grant itself that right
    if previous.card.backbone == LIGHT:
        del inherited["fine_tune"]  # the defaults of the release that trained it
    return TrainSettings.model_validate(merged(inherited, settings.model_dump(exclude_unset=True)))


def check_settings(settings: TrainSettings, sources: int) -> None:
    if settings.source_weights and len(settings.source_weights) != sources:
        raise InputError(
            f"There are {len(settings.source_weights)} weights for {sources} sources of votes. "
            "Give one weight for each, in the same order."
        )
    if settings.backbone == LIGHT and settings.fine_tune != FineTuneSettings():
        changed = ", ".join(settings.fine_tune.model_dump(exclude_defaults=True))
        raise InputError(
            f"The light model is not fine-tuned, so it cannot honour: {changed}. Name a "
            "transformers model with --backbone, or leave that out."
        )
    for name in ("features", "image_encoder", "run_code"):
        if settings.backbone != LIGHT and getattr(settings, name):
            raise InputError(
                f"--{name.replace('_', '-')} feeds the light model only. Give either that or "
                "--backbone."
            )
