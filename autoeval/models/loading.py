"""The one place where saved models, tokenizers, processors and configs are loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pickle import UnpicklingError
from typing import Any

from safetensors import SafetensorError

from autoeval.errors import InputError, first_line


@dataclass(frozen=True)
class Checkpoint:
    """A folder or a hub name, and whether the code that it brings may run."""

    name: str
    revision: str | None = None
    trust_remote_code: bool = False  # never None, at which transformers would ask the user

    def load(self, kind: Any, /, *before: Any, **options: Any) -> Any:
        """`kind` is a class of transformers, diffusers or peft, which wants a base model first."""
        return kind.from_pretrained(
            *before,
            self.name,
            revision=self.revision,
            trust_remote_code=self.trust_remote_code,
            **options,
        )


@contextmanager
def quietly() -> Iterator[None]:
    """Hides the bars and load reports of transformers. What they would say is checked here."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def loading(name: str, kind: str = "a sequence classifier") -> Iterator[None]:
    """Explains why a judge's model cannot be loaded."""
    try:
        with quietly():
            yield
    except UnpicklingError as error:
        raise InputError(
            f"The weights of {name} are a pickle that is damaged or holds more than tensors, which "
            "is never loaded. Use a copy with safetensors weights."
        ) from error
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        reason = first_line(error).rstrip(".")
        raise InputError(
            f"{name} cannot be loaded as {kind}: {reason}. Give the folder or hub "
            "name of a transformers model. One that brings its own code needs trust_remote_code."
        ) from error
