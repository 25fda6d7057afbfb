"""The one place where saved models, tokenizers, processors and configs are loaded."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from traceback import walk_tb
from typing import Any

from safetensors import SafetensorError

from autoeval.errors import InputError, brief, first_line

_READ_TEXT = ("AutoTokenizer", "AutoProcessor")
# mistral_common's tokenizer, which transformers prefers, has no chat template and no offsets. The
# tokenizer.json that stands in for it was published with a wrong pattern for splitting words.
_TEKKEN = {"mistral_format": False, "fix_mistral_regex": True}
_LOST_DOCSTRING = re.compile(r"cannot import name '(\w+_DOCSTRING)' from '(transformers\.[\w.]+)'")
_OWN_CODE = ("transformers_modules.", "transformers.dynamic_module_utils")


@dataclass(frozen=True)
class Checkpoint:
    """A folder or a hub name, and whether the code that it brings may run."""

    name: str
    revision: str | None = None
    trust_remote_code: bool = False  # never None, at which transformers would ask the user

    def load(self, kind: Any, /, *before: Any, **options: Any) -> Any:
        """`kind` is a class of transformers, diffusers or peft, which wants a base model first."""
        if kind.__name__ in _READ_TEXT and self.file("tekken.json"):
            options = _TEKKEN | options
        try:
            return kind.from_pretrained(
                *before,
                self.name,
                revision=self.revision,
                trust_remote_code=self.trust_remote_code,
                **options,
            )
        except (ImportError, AttributeError, NameError, SyntaxError) as error:
            modules = (at.f_globals.get("__name__", "") for at, _ in walk_tb(error.__traceback__))
            if not any(module.startswith(_OWN_CODE) for module in modules):
                raise
            if _restore_docstring(error):
                return self.load(kind, *before, **options)
            raise InputError(
                f"The code that {self.name} brings does not run with transformers "
                f"{sys.modules['transformers'].__version__}: {brief(error)}. Install what it "
                "needs, or use a revision or a copy of the model whose code is up to date."
            ) from error

    def file(self, name: str) -> str | None:
        """The path of one of its files, if it has that."""
        if (folder := Path(self.name)).is_dir():
            return str(folder / name) if (folder / name).is_file() else None
        # Imported late, as a run without a model of the hub would wait for it too.
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        try:
            return hf_hub_download(self.name, name, revision=self.revision)
        except EntryNotFoundError:  # also offline, where only the cache can say
            return None


def _restore_docstring(error: Exception) -> bool:
    """Older models' code imports docstrings that transformers has dropped. They compute nothing."""
    if not (lost := _LOST_DOCSTRING.match(str(error))) or hasattr(sys.modules[lost[2]], lost[1]):
        return False
    setattr(sys.modules[lost[2]], lost[1], "")
    return True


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
    except InputError:
        raise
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
