"""What leaves the folder when votes leave the source, or a judge is replaced."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl

from autoeval.data.battles import both_ways, has_text
from autoeval.data.conversations import context_key
from autoeval.data.spool import SLICE_ROWS
from autoeval.method.arena import Arena
from autoeval.method.sample import contexts_of
from autoeval.runtime.progress import note
from autoeval.runtime.store import Store
from data_schemas.messages import Conversation

_ENTRY = "last night"


class Ledger:
    """The battles that the store may hold results about.

    Open it before a model is asked, so that a night that is cut short is in it too.
    """

    def __init__(self, arena: Arena, store: Store) -> None:
        self._pool, self._store = arena.pool, store
        self._namespace = store.namespace({"ledger": "battles"}, bytes)
        before = np.frombuffer(self._namespace.get([_ENTRY]).get(_ENTRY, b""), "<u8")
        self._now = np.union1d(arena.votes["battle"].to_numpy(), arena.pool["battle"].to_numpy())
        self._ever = np.union1d(before, self._now)
        self._namespace.put({_ENTRY: self._ever.astype("<u8").tobytes()})

    def forget_what_is_gone(
        self,
        own_prompts: Iterable[Conversation],
        judge_changed: bool,
        plan_again: Callable[[], object],
    ) -> None:
        """Keeps what tonight used, what `plan_again` looks up, and answers to prompts that stay."""
        if judge_changed or len(self._ever) > len(self._now):
            plan_again()
            prompts = {*_prompts(self._pool), *map(context_key, own_prompts)}
            if removed := self._store.keep_only(prompts):
                note(f"Removed {removed:,} results from the store that no vote needs any more.")
            self._namespace.put({_ENTRY: self._now.astype("<u8").tobytes()})


def _prompts(pool: pl.DataFrame) -> Iterator[str]:
    for rows in pool.iter_slices(SLICE_ROWS) if has_text(pool) else ():
        for key, turns in contexts_of(both_ways(rows)):
            yield key
            roles = [turn.role for turn in turns]
            if roles.count("user") > 1:  # a domain of conversations is judged on their openings
                yield context_key(turns[: roles.index("user") + 1])
