"""The folder of a run: its store, held by one run at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from autoeval.errors import InputError

if TYPE_CHECKING:
    from autoeval.store import Store

DEFAULT_FOLDER = Path("autoeval-runs")


@contextmanager
def run_store(out: Path | None) -> Iterator["Store"]:
    """The store in `out`, once no other run is using that folder; in memory without one."""
    # Imported late, as `--help` shows the default folder.
    from filelock import FileLock, Timeout

    from autoeval.progress import note
    from autoeval.store import Store

    if out is None:
        with Store() as store:
            yield store
        return
    lock = FileLock(out / ".lock")
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        note(f"Waiting for another run in {out} to finish.")
        lock.acquire()
    except OSError as error:
        raise InputError(
            f"{out} cannot be written to ({error.strerror}). Choose another folder with --out."
        ) from error
    try:
        with Store(out / "store.sqlite") as store:
            yield store
    finally:
        lock.release()
