"""Data sets on the Hugging Face hub, fetched with its client so that its cache and token apply."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from autoeval.errors import InputError

# `Path` turns the two slashes into one.
_ADDRESS = re.compile(
    r"hf://?datasets/(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)


def is_hub_address(source: str) -> bool:
    return source.startswith("hf:/")


def download(source: str, data_files: Callable[[str, Iterable[str]], list[str]]) -> list[Path]:
    from huggingface_hub import HfApi, hf_hub_download

    address = _ADDRESS.fullmatch(source)
    if address is None:
        raise InputError(f"{source} is not of the form hf://datasets/OWNER/NAME[@REVISION][/PATH].")
    revision = unquote(address["revision"] or "main")
    names = HfApi().list_repo_files(address["repo"], revision=revision, repo_type="dataset")
    pattern = address["path"] or "*"
    names = [name for name in names if fnmatchcase(name, pattern)]
    return [
        Path(hf_hub_download(address["repo"], name, revision=revision, repo_type="dataset"))
        for name in data_files(source, names)
    ]
