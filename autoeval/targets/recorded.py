"""Answers that were generated elsewhere."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl
from pydantic import JsonValue

from autoeval.data.conversations import from_series, loose_key, text_of, unix_lines
from autoeval.data.images import data_url, images_in
from autoeval.data.readers import Reader, as_sources, read_answers
from autoeval.data.readers.answers import FAILED_CALL, open_answers
from autoeval.data.readers.returned import ReturnedFile
from autoeval.data.readers.sources import Source
from autoeval.data.readers.table import Table
from autoeval.data.readers.tags import LABELS
from autoeval.errors import NoRows
from autoeval.models.reasoning import strip_reasoning
from autoeval.models.responder import Responses
from autoeval.runtime.hashing import digest
from autoeval.runtime.progress import note
from autoeval.runtime.spend import Account
from autoeval.targets.batch import BatchFile
from autoeval.targets.image_folder import ImageFolder, image_files
from autoeval.targets.target import Target, unpicked, wants_images
from data_schemas.messages import Conversation, Message
from data_schemas.reading import ReadSettings
from data_schemas.targets import Response, TargetSettings


def file_targets(
    source: Source, settings: TargetSettings, reading: ReadSettings | None, named_by: str
) -> list[Target]:
    """One for each model in a file or a table, or for the one that the settings name."""
    if isinstance(source, str) and (files := image_files(source)):
        return [ImageFolder(files, settings)]
    reader, (source,) = Reader(reading), as_sources(source)
    split = returned_files(open_answers(source, reader))
    answers = read_returned(split, reader) if split else read_answers(source, reader, LABELS)
    for warning in reader.warnings:  # the result counts a skipped answer as missing
        note(warning)
    by_model = {model: own for (model,), own in answers.partition_by("model", as_dict=True).items()}
    if len(by_model) == 1:
        stem = Path(source.removesuffix(".gz")).stem if isinstance(source, str) else "table"
        return [RecordedTarget(settings.name or answers["model"][0] or stem, answers, settings)]
    if settings.name and (own := by_model.get(reader.names(settings.name))) is not None:
        return [RecordedTarget(settings.name, own, settings)]
    if settings.name or None in by_model:
        found = f"none is called {settings.name!r}" if settings.name else "some rows name none"
        names = sorted(model or "(rows without a model)" for model in by_model)
        raise unpicked(source, names, found, named_by)
    return [
        RecordedTarget(model, by_model[model], settings.model_copy(update={"name": model}))
        for model in sorted(by_model)
    ]


def returned_files(tables: Sequence[Table]) -> list[ReturnedFile]:
    """The files of a split run, which name prompts by their ids. None, unless all are such."""
    kinds = [next((k for k in (BatchFile, ReturnedFile) if k.fits(one)), None) for one in tables]
    return [kind(table) for kind, table in zip(kinds, tables, strict=True) if kind and all(kinds)]


def read_returned(files: Sequence[ReturnedFile], reader: Reader) -> pl.DataFrame:
    """A request that failed names no model. It is its file's, or else that of all the files."""
    only = pl.col("model").drop_nulls().unique()
    named = pl.col("model").fill_null(pl.when(only.len() == 1, "failed").then(only.first()))
    frames = [list(file.frames(reader)) for file in files]
    if not (tables := [pl.concat(some).with_columns(named) for some in frames if some]):
        raise NoRows(f"No answer is left. {' '.join(reader.warnings)}")
    return pl.concat(tables).with_columns(named)


class RecordedTarget(Target):
    """One model's answers in a file."""

    recorded = True

    def __init__(self, name: str, answers: pl.DataFrame, settings: TargetSettings) -> None:
        self.name, self.settings = name, settings
        self.labels = answers.select(pl.col(r"^(prompt_key|tag\..*)$"))
        lost = answers["failed"]
        if answers["context_key"].is_duplicated().any():  # a second try may mend the first
            tags = settings.reasoning_tags
            lost = pl.Series(
                [strip_reasoning(r, tags).status != "ok" for r in responses_in(answers)]
            )
        # Sorting by hash makes the choice among repeats independent of the order of the rows.
        self._answers = answers.sort(lost, "key").unique(
            "context_key", keep="first", maintain_order=True
        )
        if repeats := len(answers) - len(self._answers):
            note(f"{name}: {repeats} answers repeat a prompt. One answer a prompt is used.")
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
        found = dict(zip(rows["context_key"], responses_in(rows), strict=True))
        for key, name in names.items():
            yield key, found.get(name, Response(status="missing"))


def responses_in(rows: pl.DataFrame) -> Iterator[Response]:
    if "conversation" not in rows.columns:
        return map(Response.model_validate_json, rows["response"])
    answers = [turns[-1] for turns in from_series(rows["conversation"])]
    return map(_response, answers, rows["failed"], rows["blank"])


def _response(answer: Message, failed: bool, blank: bool) -> Response:
    if blank:
        return Response(status="empty")
    if failed:
        return FAILED_CALL
    if images := images_in((answer,)):
        return Response(image=data_url(images[0]))
    return Response(text=unix_lines(text_of(answer)))
