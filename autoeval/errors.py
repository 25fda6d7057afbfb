"""Errors whose message is meant for the user: each names the cause and the fix."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

LEFT_OUT = "[left out]"  # stands for users' text


NO_VOTES = "No votes were named. Give a file, a folder, a glob or hf://datasets/..."


class AutoEvalError(Exception):
    """The base of every error that AutoEval raises on purpose.

    Code decides by an error's class and fields, never by its wording.

    Attributes:
        setting: The setting that would mend it, as a config names it: "reading.skip_bad_rows".
        quote: The part of the message that a model's server wrote. It may repeat a prompt.
    """

    def __init__(self, *args: object, setting: str | None = None, quote: str | None = None) -> None:
        super().__init__(*args)
        self.setting, self.quote = setting, quote

    def unquoted(self) -> str:
        """The message, up to where a server's words begin."""
        if not self.quote:
            return str(self)
        return f"{str(self).partition(f'({self.quote}')[0]}{LEFT_OUT}."


class InputError(AutoEvalError, ValueError):
    """A file, name or setting cannot be used as given."""


class NoRows(InputError):
    """A table has column names and nothing under them."""


class RunError(AutoEvalError, RuntimeError):
    """The input was fine, but the work could not be finished or its result cannot be trusted."""


class NoScore(RunError):
    """Too few of a target's battles could be judged."""


class StoreError(RunError):
    """A store cannot be read or written, so no other target or domain would fare better."""


class CapReached(RunError):
    """The run stopped before passing a cap on its spending. It can be resumed."""


@contextmanager
def needing_room(place: object) -> Iterator[None]:
    """Explains a full disk. safetensors gives it only as words, in an error of its own."""
    try:
        yield
    except AutoEvalError:
        raise
    except Exception as error:
        for reason in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            if reason in str(error):
                raise RunError(
                    f"{place} cannot be written ({reason}). Make room and run again. Finished "
                    "work is kept."
                ) from error
        raise


def refuse_newer(path: object, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(
            f"{path} has format {version}, and this AutoEval reads up to {newest}. "
            "Upgrade AutoEval."
        )


def listed(items: Sequence[object], most: int = 10) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0]


def brief(error: object) -> str:
    """Another program's complaint on one line. A long one keeps its end, where the fix is."""
    text = " ".join(str(error).split()).rstrip(".")
    return text if len(text) <= 400 else f"{text[:250]} ... {text[-150:]}"
