"""The folder of a run: its store, held by one run at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from autoeval.errors import StoreError

if TYPE_CHECKING:
    from autoeval.runtime.store import Store

DEFAULT_FOLDER = Path("autoeval-runs")


@contextmanager
def run_store(out: Path | None) -> Iterator["Store"]:
    """The store in `out`, once no other run is using that folder; in memory without one."""
    # Imported late, as `--help` shows the default folder.
    from autoeval.runtime.files import holding
    from autoeval.runtime.store import DAMAGED_FILE, DamagedStore, Store, salvage

    if out is None:
        with Store() as store:
            yield store
        return
    path = out / "store.sqlite"
    with holding(out, wait=True):
        try:
            with Store(path) as store:
                yield store
        except DamagedStore as damage:
            if damage.path != path:  # the shared cache, which others may have open
                raise
            raise StoreError(
                f"The store {path} was damaged. Its {salvage(path):,} sound results are kept, and "
                f"the old file is now {DAMAGED_FILE}. Run again to redo the rest."
            ) from damage
