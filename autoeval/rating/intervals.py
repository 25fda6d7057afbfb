"""How far the scores would move with other votes: the sandwich and the bootstrap."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from autoeval.rating import Floats, Integers, matrices
from autoeval.rating.bradley_terry import NO_CLUSTER, Cells, fit, seat_codes, sum_by
from autoeval.rating.matrices import Matrix, blocks, dense, each_block, quadratic_form

BLOCK_ROWS = 1 << 18  # arrays this short reuse memory, where longer ones wait for new pages

# What a vote that was not drawn still weighs, so that every round has a finite fit.
_UNDRAWN = 1e-3


def gradient_covariance(cells: Cells, p: Floats) -> Matrix:
    """The sandwich's filling: the sum over clusters of g g', g = sum of w (vote - p) x.

    `cells` are one of the `independent_parts`.
    """
    residual = cells.p_a - p
    if cells.cluster is None:
        return cells.outer_total((residual**2 + cells.spread) * cells.weight * cells.mass)

    values = cells.mass * residual
    columns = [cells.a, cells.b]
    columns += [np.full(len(values), cells.size + index) for index in range(len(cells.features))]
    entries = np.concatenate([values, -values, (cells.features * values).ravel()])
    gradients = sparse.csr_array(
        (entries, (np.tile(cells.cluster, len(columns)), np.concatenate(columns))),
        shape=(int(cells.cluster.max()) + 1, cells.size + len(cells.features)),
    )
    products = (gradients.T @ gradients).tocsr()
    return products if cells.size > matrices.MANY_MODELS else dense(products)


def sandwich_variances(
    influence: Callable[[slice], Floats], covariance: Matrix, size: int
) -> Floats:
    form = quadratic_form(covariance)
    return each_block(lambda models: form(influence(models)), size)


def bootstrap(
    rows: Cells, parameters: Floats, penalty: float, rounds: int, seed: int, multinomial: bool
) -> Floats:
    """Rounds x models: the strengths refitted on resampled votes, or clusters of votes.

    Each gets an exponential weight (Rubin's Bayesian bootstrap), so that no round loses a model
    or leaves one undefeated. `multinomial` draws whole votes as Arena does, and ignores clusters.
    """
    cells = _distinct(rows)
    pooled, pool = _pooled(cells)
    generator = np.random.default_rng(seed)
    draws = np.empty((rounds, cells.size))
    for draw in draws:
        if multinomial:
            total = cells.count.sum()
            drawn = generator.multinomial(round(total), cells.count / total)
            count = drawn.astype(np.float64) + _UNDRAWN
        else:
            count = _random_weights(cells, generator)
        totals = sum_by(pool, count, len(pooled.a))
        p_a = sum_by(pool, cells.p_a * count, len(pooled.a)) / totals
        draw[:] = fit(replace(pooled, count=totals, p_a=p_a), parameters, penalty)[: cells.size]
    return draws


def _random_weights(cells: Cells, generator: np.random.Generator) -> Floats:
    if cells.cluster is None:
        return generator.standard_gamma(cells.count)
    alone = cells.cluster == NO_CLUSTER
    clusters = generator.standard_exponential(int(cells.cluster.max()) + 1)
    count = cells.count * clusters[cells.cluster]
    count[alone] = generator.standard_gamma(cells.count[alone])
    return count


def _distinct(rows: Cells) -> Cells:
    """Equal votes merged and sorted, so that a seed's draws ignore row order, seats and counts."""
    swap = rows.a > rows.b
    a, b = np.minimum(rows.a, rows.b), np.maximum(rows.a, rows.b)
    p_a = np.where(swap, 1 - rows.p_a, rows.p_a)
    features = np.where(swap, -rows.features, rows.features)

    codes = seat_codes(a, b, rows.size)
    # Rounded because 1 - (1 - p) is not always p.
    keys = [p_a.round(12), *features.round(12), *([] if rows.cluster is None else [rows.cluster])]
    for key in keys:
        levels, level = np.unique(key, return_inverse=True)
        _, codes = np.unique(codes * len(levels) + level, return_inverse=True)
    example = np.empty(codes.max() + 1, dtype=np.intp)
    example[codes] = np.arange(len(codes))
    distinct = replace(rows, a=a, b=b, p_a=p_a, features=features).take(example)
    return replace(distinct, count=sum_by(codes, rows.count, len(example)))


def _pooled(cells: Cells) -> tuple[Cells, Integers]:
    """The fewest cells that a refit needs, and which of them each cell belongs to."""
    if len(cells.features):
        return cells, np.arange(len(cells.a))
    codes = seat_codes(cells.a, cells.b, cells.size)
    _, first, pool = np.unique(codes, return_index=True, return_inverse=True)
    return cells.take(first), pool


def independent_parts(cells: Cells) -> Iterator[Cells]:
    """Parts that share no cluster, so that millions take little memory.

    In each, every cell is in a cluster or none is. A vote that has its cluster to itself, as on
    most prompts of an arena, needs none.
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
