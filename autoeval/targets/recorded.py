"""Answers that were generated elsewhere."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl
from pydantic import JsonValue

from autoeval.data.conversations import from_series, loose_key, message, text_of, unix_lines
from autoeval.data.images import data_url, images_in
from autoeval.data.readers import Reader, read_answers
from autoeval.data.readers.returned import read_returned
from autoeval.errors import InputError
from autoeval.models.responder import Responses
from autoeval.runtime.hashing import digest
from autoeval.runtime.progress import note
from autoeval.runtime.spend import Account
from autoeval.targets.image_folder import ImageFolder, image_files
from autoeval.targets.target import Target, wants_images
from data_schemas.messages import Conversation, Message
from data_schemas.reading import ReadSettings
from data_schemas.targets import Response, TargetSettings


def file_target(source: str, settings: TargetSettings, reading: ReadSettings | None) -> Target:
    files = image_files(source)
    return ImageFolder(files, settings) if files else RecordedTarget(source, settings, reading)


class RecordedTarget(Target):
    """One model's answers in a file."""

    recorded = True

    def __init__(self, source: str, settings: TargetSettings, reading: ReadSettings | None) -> None:
        self.settings = settings
        model, answers = _read(source, settings.name, Reader(reading))
        self.name = settings.name or model or Path(source.removesuffix(".gz")).stem
        # Sorting by hash makes the choice among repeats independent of the order of the rows.
        self._answers = answers.sort("failed", "key").unique(
            "context_key", keep="first", maintain_order=True
        )
        if repeats := len(answers) - len(self._answers):
            note(f"{source}: {repeats} answers repeat a prompt. One answer a prompt is used.")
        # Failed calls are among these, so that they are counted and not passed over.
        keys = frozenset(self._answers["context_key"])
        if "conversation" in answers.columns:
            self.covered = keys
            self.draws = wants_images(self._answers.select(conversation_b="conversation"))
        else:
            self.exported = keys  # the sample stays whole, so that a missing answer shows

    @property
    def identity(self) -> dict[str, JsonValue]:
        return {
            "kind": "file",
            "answers": digest(self._answers.select("key", "failed").rows()),
            "reasoning_tags": list(self.settings.reasoning_tags),
        }

    def unmatched(self, prompt_keys: pl.Series) -> int:
        return int((~self._answers["prompt_key"].is_in(prompt_keys.implode())).sum())

    def generate(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        names = {key: key if self.exported else loose_key(turns) for key, turns in contexts.items()}
        rows = self._answers.filter(pl.col("context_key").is_in(list(names.values())))
        if self.exported:
            answers = [message("assistant", text) for text in rows["response"]]
        else:
            answers = [turns[-1] for turns in from_series(rows["conversation"])]
        responses = map(_response, answers, rows["failed"], rows["blank"])
        found = dict(zip(rows["context_key"], responses, strict=True))
        for key, name in names.items():
            yield key, found.get(name, Response(status="missing"))


def _read(source: str, name: str | None, reader: Reader) -> tuple[str | None, pl.DataFrame]:
    returned = read_returned(source, reader)
    answers = read_answers(source, reader) if returned is None else returned
    for warning in reader.warnings:  # the result counts a skipped answer as missing
        note(warning)
    return _one_model(answers, source, name and reader.names(name))


def _one_model(
    answers: pl.DataFrame, source: str, name: str | None
) -> tuple[str | None, pl.DataFrame]:
    models = answers["model"].unique().sort().to_list()
    if len(models) == 1:
        return models[0], answers
    if name is not None and name in models:
        return name, answers.filter(pl.col("model") == name)
    found = f"none is called {name!r}" if name else "no name was given"
    raise InputError(
        f"{source} holds the answers of {len(models)} models, and {found}. Pick one with --name: "
        f"{', '.join(model or '(rows without a model)' for model in models)}."
    )


def _response(answer: Message, failed: bool, blank: bool) -> Response:
    if blank:
        return Response(status="empty")
    if failed:
        return Response(status="error", error="recorded as a failed call")
    if images := images_in((answer,)):
        return Response(image=data_url(images[0]))
    return Response(text=unix_lines(text_of(answer)))
