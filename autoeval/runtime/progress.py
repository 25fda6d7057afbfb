"""Progress bars and notes, on stderr so that stdout holds only results."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from autoeval.runtime.keys import keyless

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

_SECONDS_A_LINE = 60
# The last two ranges reorder a line.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@cache
def _console() -> "Console":
    from rich.console import Console  # late, to keep `--help` quick

    return Console(stderr=True, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Control characters spelt out, so that a name from a file cannot steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def note(text: str) -> None:
    _console().print(printable(keyless(text)), soft_wrap=True)


def shows_bars() -> bool:
    """Not by rich's own test, which FORCE_COLOR passes in the log of a CI job."""
    return sys.stderr.isatty() or _console().is_jupyter


def track(
    items: Iterable[T],
    description: str,
    total: int | None,
    done: int = 0,
    size: Callable[[T], int] = lambda _: 1,
) -> Iterator[T]:
    """Yields the items under a progress bar that starts at `done` of `total`.

    A log file gets no bar, and a line a minute.
    """
    if not shows_bars():
        due = monotonic() + _SECONDS_A_LINE
        for item in items:
            yield item
            done += size(item)
            if monotonic() > due:
                note(f"{description}: {done:,}{'' if total is None else f' of {total:,}'}")
                due = monotonic() + _SECONDS_A_LINE
        return
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=_console(), redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=total, completed=done)
        for item in items:
            yield item
            bar.advance(task, size(item))
