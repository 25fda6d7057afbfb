"""Models without a finite estimate: undefeated, winless, or not linked to the rest.

The gap between two models is finite only if a chain of wins or ties leads from each to the other
(Ford, 1957). The largest such group is the main board. The others are placed around it afterwards,
so they cannot move it.
"""

import math
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import log_expit

from autoeval.rating import TAIL, Floats, Integers, Mask
from autoeval.rating.bradley_terry import NO_CLUSTER, Cells, Votes, fit, sum_by

_NO_WIN = 1e-6  # soft votes that add up to less against an opponent count as clean losses


@dataclass(frozen=True)
class Groups:
    """Sets of models whose gaps are finite."""

    label: Integers  # of each model
    main: Mask  # the largest group; nobody if no two models have a finite gap


def find_groups(pairs: Cells, models: tuple[str, ...]) -> Groups:
    won, lost = pairs.count * pairs.p_a > _NO_WIN, pairs.count * (1 - pairs.p_a) > _NO_WIN
    winners = np.concatenate([pairs.a[won], pairs.b[lost]])
    losers = np.concatenate([pairs.b[won], pairs.a[lost]])
    label = components(winners, losers, pairs.size)
    sizes = np.bincount(label)
    if len(sizes) == 1:
        return Groups(label, label == 0)
    votes = sum_by(label[pairs.a], pairs.count * (label[pairs.a] == label[pairs.b]), len(sizes))
    first = min(range(pairs.size), key=lambda i: (-sizes[label[i]], -votes[label[i]], models[i]))
    return Groups(label, (label == label[first]) & (sizes[label] > 1))


def place(votes: Votes, offset: Floats, groups: Groups, main_strengths: Floats) -> Floats:
    """A strength to show for every model, as if each clean record also held one tie.

    `votes` involve a model outside the main board, and `offset` is their style effect. Models
    with no link to the main board are centred on 0 among themselves.
    """
    label, main = groups.label, groups.main
    strengths = np.zeros(len(main))
    strengths[main] = main_strengths
    node = np.where(main, 0, np.cumsum(~main))  # the main board moves as one
    size = int(node.max()) + 1

    crossing = votes.count * (label[votes.a] != label[votes.b])
    record = sum_by(label[votes.a], crossing, len(main))
    record += sum_by(label[votes.b], crossing, len(main))
    tie = crossing / np.maximum(np.minimum(record[label[votes.a]], record[label[votes.b]]), 1)

    # One tie joins each connected component to the main board. As its only link, it bends nothing.
    a, b = node[votes.a], node[votes.b]
    component = components(np.concatenate([a, b]), np.concatenate([b, a]), size)
    joined = np.unique(component, return_index=True)[1]
    joined = joined[joined > 0]
    count = np.concatenate([votes.count + tie, np.ones(len(joined))])
    wins = np.concatenate([votes.count * votes.p_a + tie / 2, np.full(len(joined), 0.5)])
    cells = Cells(
        size,
        np.concatenate([a, joined]),
        np.concatenate([b, np.zeros_like(joined)]),
        count,
        wins / count,
        np.empty((0, len(count))),
    )
    known = np.concatenate(
        [strengths[votes.a] - strengths[votes.b] + offset, np.zeros(len(joined))]
    )
    placed = fit(cells, offset=known)
    centres = np.bincount(component, placed) / np.bincount(component)
    centres[component[0]] = placed[0]
    return strengths + (placed - centres[component])[node]


def open_bounds(
    votes: Votes, offset: Floats, groups: Groups, strengths: Floats, below: Floats, above: Floats
) -> tuple[Floats, Floats]:
    """Low and high for every model. `below` and `above` are its margins within its own group."""
    crossing = groups.label[votes.a] != groups.label[votes.b]
    votes, offset = votes.take(crossing), offset[crossing]
    a_won = votes.p_a > 0.5
    winner, loser = np.where(a_won, votes.a, votes.b), np.where(a_won, votes.b, votes.a)
    wins = replace(votes, a=winner, b=loser)
    offset = np.where(a_won, offset, -offset)
    # A high is a low on the mirrored scale, where every loser has won.
    sides = (
        (wins, strengths, below, above),
        (replace(votes, a=loser, b=winner), -strengths, above, below),
    )

    def lows(side: int, fixed: Mask) -> Floats:
        record, mirrored, down, up = sides[side]
        return _lows(record, offset, Groups(groups.label, fixed), mirrored, down, up)

    if groups.main.any():
        return lows(0, groups.main), -lows(1, groups.main)

    # With no main board the scale is centred on all the models, which bounds only one that is
    # above, or below, every other.
    bounds = np.full((2, len(strengths)), -np.inf)
    for side, (record, mirrored, _, _) in enumerate(sides):
        unbeaten = ~np.isin(np.arange(len(strengths)), record.b)
        if unbeaten.sum() == 1:
            bounds[side, unbeaten] = mirrored[unbeaten] + lows(1 - side, unbeaten).mean()
    return bounds[0], -bounds[1]


def _lows(
    wins: Votes, offset: Floats, groups: Groups, strengths: Floats, below: Floats, above: Floats
) -> Floats:
    """The strength under which a group's clean wins (of a over b) have a chance below 2.5%.

    Every doubt counts against the group: its opponents stand at their own lows, and a cluster
    is worth one vote.
    """
    from scipy.optimize import brentq  # late: slow to import, and most boards never get here

    label = groups.label
    low = np.where(groups.main, strengths - below, -np.inf)
    order: TopologicalSorter[int] = TopologicalSorter()
    for winner, loser in np.unique([label[wins.a], label[wins.b]], axis=1).T.tolist():
        order.add(winner, loser)
    for group in order.static_order():
        members = (label == group) & ~groups.main
        rows = members[wins.a] & np.isfinite(low[wins.b])
        if rows.any():
            record = wins.take(rows)
            logits = (strengths + above)[record.a] - low[record.b] + offset[rows]
            far = np.abs(logits).max() + 1000
            shift = brentq(_surprise, -far, far, args=(logits, _independent_count(record)))
            low[members] = (strengths - below)[members] + min(shift, 0.0)
    return low


def _surprise(shift: float, logits: Floats, count: Floats) -> float:
    return float(count @ log_expit(logits + shift)) - math.log(TAIL)


def _independent_count(votes: Votes) -> Floats:
    count = votes.count.astype(np.float64)
    if votes.cluster is None:
        return count
    _, cluster = np.unique(votes.cluster, return_inverse=True)
    return count / np.where(votes.cluster == NO_CLUSTER, 1, np.bincount(cluster, count)[cluster])


def components(sources: Integers, targets: Integers, size: int) -> Integers:
    """Each node's label, which it shares with those that it both reaches and is reached from."""
    edges = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(size, size))
    return connected_components(edges, connection="strong")[1]
