"""Data sets on the Hugging Face hub, fetched with its client so that its cache and token apply."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from autoeval.errors import AutoEvalError, InputError, RunError, first_line

_ADDRESS = re.compile(
    r"hf://?datasets/(?P<repository>[^/@]+/[^/@]+)"  # `Path` turns the two slashes into one
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)


def is_hub_address(source: str) -> bool:
    return source.startswith("hf:/")


def download(source: str, suffixes: Sequence[str]) -> tuple[Path, list[str], bool]:
    """From one commit: a folder, the files' names in it, and whether a whole folder was named."""
    from huggingface_hub import snapshot_download

    address = _ADDRESS.fullmatch(source)
    if address is None:
        raise InputError(f"{source} is not of the form hf://datasets/OWNER/NAME[@REVISION][/PATH].")
    path = (address["path"] or "").strip("/")
    whole_folder = not path.endswith((*suffixes, "*"))
    if whole_folder:
        path = f"{path}/*".lstrip("/")
    patterns = [path + suffix for suffix in suffixes] if path.endswith("*") else [path]
    patterns += [pattern.replace("**/", "") for pattern in patterns]  # it also matches no folder
    try:
        folder = Path(
            snapshot_download(
                address["repository"],
                repo_type="dataset",
                revision=unquote(address["revision"] or "main"),
                allow_patterns=patterns,
            )
        )
    except Exception as error:  # the client's transports share no base class
        raise _explained(source, error) from error
    # The cache may also hold files that an earlier call asked for.
    cached = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
    names = sorted(name for name in cached if any(fnmatchcase(name, each) for each in patterns))
    if not names:
        raise InputError(f"No file of a format that is read matches {source}. Check the path.")
    return folder, names, whole_folder


def _explained(source: str, error: Exception) -> AutoEvalError:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return InputError(
            f"{source} is gated. Accept its terms on the hub, then run `hf auth login` or set "
            "HF_TOKEN."
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return InputError(
            f"{source} is not a data set on the hub. Check the name. If it is private, run "
            "`hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{source} names a revision that does not exist. Check what follows @.")
    reason = first_line(error.__cause__ or error)
    return RunError(
        f"{source} could not be downloaded ({reason}). Check the connection and free disk space, "
        "and run again: finished files are kept."
    )
