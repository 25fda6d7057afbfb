"""Progress bars and notes, on stderr so that stdout holds only results."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@cache
def _console() -> "Console":
    from rich.console import Console  # late, to keep `--help` quick

    return Console(stderr=True, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Control characters spelt out, so that a name from a file cannot steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def note(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def track(
    items: Iterable[T],
    description: str,
    total: int | None,
    done: int = 0,
    size: Callable[[T], int] = lambda _: 1,
) -> Iterator[T]:
    """Yields the items under a progress bar that starts at `done` of `total`."""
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
