"""Pinning a model or an adapter to one exact version."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from autoeval.errors import InputError, RunError, brief
from autoeval.models.loading import Checkpoint
from autoeval.runtime.hashing import digest, digest_files
from autoeval.runtime.store import Store, cache_path

PIPELINE_FILE = "model_index.json"

_WORTH_REMEMBERING = 200_000_000  # bytes

_WEIGHTS = {".bin", ".gguf", ".pt", ".pth", ".safetensors"}
_MODEL_FILES = _WEIGHTS | {".jinja", ".json", ".model", ".py", ".tiktoken", ".txt"}
# In a training checkpoint. They are large, and change no answer.
_TRAINER_STATE = ("optimizer", "scheduler.pt", "rng_state")


@dataclass(frozen=True)
class Weights:
    """A local folder, or a hub repository at one commit."""

    location: str
    commit: str | None

    @cached_property
    def version(self) -> str:
        """Changes whenever the files do."""
        if self.commit is not None:
            return f"{self.location}@{self.commit}"
        folder = Path(self.location)
        # A pipeline keeps each of its parts in a folder.
        files = folder.rglob("*") if (folder / PIPELINE_FILE).is_file() else folder.iterdir()
        return _remembered_digest(sorted(filter(_shapes_answers, files)))

    def checkpoint(self, trust_remote_code: bool = False) -> Checkpoint:
        return Checkpoint(self.location, self.commit, trust_remote_code)

    def file(self, name: str) -> Path | None:
        return Path(found) if (found := self.checkpoint().file(name)) else None


def _shapes_answers(file: Path) -> bool:
    return file.suffix in _MODEL_FILES and not file.name.startswith(_TRAINER_STATE)


def _remembered_digest(files: list[Path]) -> str:
    """Large weights are read again only when a file's size or times have changed."""
    stats = [file.stat() for file in files]
    if sum(stat.st_size for stat in stats) >= _WORTH_REMEMBERING:
        marks = digest(
            [
                (str(file), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
                for file, stat in zip(files, stats, strict=True)
            ]
        )
        with suppress(OSError, RunError), Store(cache_path()) as store:  # a read-only home, say
            namespace = store.namespace({"digests_of": "weights"}, str)
            found = namespace.get([marks]).get(marks) or digest_files(files)
            namespace.put({marks: found})
            return found
    return digest_files(files)


def find_weights(name: str, config_file: str, revision: str | None = None) -> Weights:
    """Resolves a folder or a hub name, downloading nothing but its `config_file`."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / config_file).is_file():
            raise InputError(f"{name} has no {config_file}. Name the folder that holds that file.")
        if revision is not None:
            raise InputError(f"{name} is a folder, and has no revision {revision!r}. Remove it.")
        return Weights(str(folder.resolve()), None)
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        config = hf_hub_download(name, config_file, revision=revision)
    except (OSError, ValueError, EntryNotFoundError) as error:
        version = f" at revision {revision!r}" if revision else ""
        raise InputError(
            f"{name!r} is not a folder, and the hub gave no {config_file} for it{version} "
            f"({brief(error.__cause__ or error)}). Check the name and the connection; for a "
            "gated or private model, run `hf auth login`."
        ) from error
    # The hub's cache keeps each file in a folder named after its commit.
    return Weights(name, Path(config).parent.name)


def pinned_weights(name: str, version: str | None) -> Weights:
    """The model at the `Weights.version` that a saved judge was trained on; else as it is now."""
    commit = version.rpartition("@")[2] if version and "@" in version else None
    weights = find_weights(name, "config.json", commit)
    if version and version != weights.version:
        raise InputError(
            f"The weights of {name} are not those that this judge was trained on. Restore them, "
            "or train the judge again."
        )
    return weights
