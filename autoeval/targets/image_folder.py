"""Images that were generated elsewhere, in a folder."""

import glob
from collections import defaultdict
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Self

import polars as pl
from pydantic import JsonValue

from autoeval.data.conversations import from_series, loose_key, text_of
from autoeval.data.images import BadImage, data_url, image_part
from autoeval.data.readers.returned import ID_PREFIX
from autoeval.errors import InputError
from autoeval.models.responder import Responses
from autoeval.runtime.hashing import digest_files
from autoeval.runtime.spend import Account
from autoeval.targets.target import Target
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings

_SUFFIXES = {".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_TABLES = {".csv", ".jsonl", ".parquet", ".tsv"}


def image_files(source: str) -> list[Path]:
    """Those of a folder or a glob; none where a table says what they are."""
    path = Path(source).expanduser()
    found = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207
    files = sorted(file for file in found if not file.name.startswith("."))
    if any(file.suffix.lower() in _TABLES for file in files):
        return []
    return [file for file in files if file.suffix.lower() in _SUFFIXES]


class ImageFolder(Target):
    """A file is named after its prompt: by the exported id, the votes' prompt_id, or the text."""

    recorded = draws = True

    def __init__(self, files: list[Path], settings: TargetSettings) -> None:
        self.settings, self.name = settings, settings.name or files[0].absolute().parent.name
        self._files = files
        self._by_key = {
            file.stem.removeprefix(ID_PREFIX): file
            for file in files
            if file.stem.startswith(ID_PREFIX)
        }
        self.exported = frozenset(self._by_key)
        self._identity: dict[str, JsonValue] = {"kind": "images", "files": digest_files(files)}

    @property
    def identity(self) -> dict[str, JsonValue]:
        return self._identity

    def suited_to(self, battles: pl.DataFrame) -> Self:
        suited = copy(super().suited_to(battles))
        if not self.exported:
            suited._by_key = self._matched(battles)
            suited.covered = frozenset(suited._by_key)
        return suited

    def unmatched(self, prompt_keys: pl.Series) -> int:
        return len(set(self._files) - set(self._by_key.values()))

    def generate(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        for key, turns in contexts.items():
            if (file := self._by_key.get(key if self.exported else loose_key(turns))) is None:
                yield key, Response(status="missing")
                continue
            try:
                yield key, Response(image=data_url(image_part(file)))
            except BadImage as error:
                raise InputError(f"{file}: {error}") from None

    def _matched(self, battles: pl.DataFrame) -> dict[str, Path]:
        ids = battles["prompt_id"] if "prompt_id" in battles.columns else [None] * battles.height
        keys: dict[str | None, set[str]] = defaultdict(set)
        for prompt_id, turns in zip(ids, from_series(battles["conversation_b"]), strict=True):
            for name in (prompt_id, text_of(turns[-2]).strip()):
                keys[name].add(loose_key(turns[:-1]))
        by_key: dict[str, Path] = {}
        for file in self._files:
            # An id may follow the model's name, as in my-model_017.png.
            for key in keys[file.stem] or keys[file.stem.rpartition("_")[2]]:
                if by_key.setdefault(key, file) != file:
                    raise InputError(
                        f"{by_key[key]} and {file} answer the same prompt. Keep one image for "
                        "each, or pick one model's with a glob, such as 'file:images/mine_*'."
                    )
        if not by_key:
            raise InputError(
                f"No image, such as {self._files[0]}, is named after a prompt that can be sampled. "
                "Name each by its prompt_id, from the votes or from --export-prompts."
            )
        return by_key
