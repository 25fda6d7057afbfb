"""Votes in parts whose totals add up, so that clustering millions takes little memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from autoeval.rating.bradley_terry import BLOCK_ROWS, NO_CLUSTER, Cells, blocks


def independent_parts(cells: Cells) -> Iterator[Cells]:
    """Parts that share no cluster. In each, every cell is in a cluster or none is.

    A vote that has its cluster to itself, as on most prompts of an arena, needs none.
    """
    if cells.cluster is None:
        yield cells
        return
    shared = cells.cluster != NO_CLUSTER
    sizes = np.bincount(cells.cluster[shared], minlength=1)
    shared &= (sizes > 1)[cells.cluster] | (cells.count != 1)

    alone = np.flatnonzero(~shared)
    for block in blocks(len(alone), BLOCK_ROWS):
        yield replace(cells.take(alone[block]), cluster=None)

    rows = np.flatnonzero(shared)
    cluster = cells.cluster[rows]
    sizes = np.bincount(cluster)
    part = (np.cumsum(sizes) // BLOCK_ROWS).astype(np.int32)[cluster]
    cluster = np.cumsum(sizes > 0, dtype=np.intp)[cluster]  # without the gaps that lone votes left
    for number in np.flatnonzero(np.bincount(part)):
        own = np.flatnonzero(part == number)
        yield replace(cells.take(rows[own]), cluster=cluster[own] - cluster[own].min())
