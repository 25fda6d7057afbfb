"""What leaves the store when votes leave the source, or a judge is replaced."""

from collections.abc import Callable

import numpy as np
import polars as pl

from autoeval.arena import Arena
from autoeval.battles import both_ways, has_text
from autoeval.duels import contexts_of
from autoeval.progress import note
from autoeval.store import Store


def forget_what_is_gone(
    arena: Arena, judge_changed: bool, plan_again: Callable[[], object], store: Store
) -> None:
    """Keeps what tonight used, what `plan_again` looks up, and answers to prompts still there."""
    ledger = store.shelf({"ledger": "battles"}, bytes)
    before = np.frombuffer(ledger.get(["last night"]).get("last night", b""), "<u8")
    now = np.union1d(arena.votes["battle"].to_numpy(), arena.pool["battle"].to_numpy())
    if judge_changed or not np.isin(before, now).all():
        plan_again()
        if removed := store.keep_only(_prompts(arena.pool)):
            note(f"Removed {removed:,} results from the store that no vote needs any more.")
    ledger.put({"last night": now.astype("<u8").tobytes()})


def _prompts(pool: pl.DataFrame) -> set[str]:
    slices = pool.iter_slices() if has_text(pool) else ()
    return {key for rows in slices for key, _ in contexts_of(both_ways(rows))}
