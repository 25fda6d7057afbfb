"""Voters who are far from everyone else: they back one model, oppose one, or back every underdog.

Each such leaning of a voter gets a Bayes factor, on the votes without ties. An honest voter wins a
side its vote with probability sigmoid(care * gap + taste), where the gap is from other voters'
votes, and care and taste are the voter's own, drawn from wide priors. A leaning voter casts some
share of the votes for that side, whatever its answer. A voter's factors are averaged, which allows
for the many leanings tried, and the result is an e-value: by Markov's inequality, an honest voter
reaches E with probability at most 1/E (Vovk and Wang, 2021).
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logsumexp, ndtri

from autoeval.rating import Floats, Integers, Mask
from autoeval.rating.bradley_terry import NO_CLUSTER, Cells, Seats, Votes, fit, sum_by
from autoeval.rating.matrices import one_blas_thread

Pattern = Literal["backs", "opposes", "contrary"]

_LEAST_EVIDENCE = 100  # so at most 1% of honest voters are flagged
_MOST_FLAGS = 10  # false ones that a large arena's bar allows; in simulation it has under one
_FEWEST_VOTERS = 3  # of two, neither is the odd one
_FEWEST_VOTES = 5
_LONG_RUN = 20
_FEWEST_CELLS = 20
_BATCH = 100_000  # votes; the first batch tells how far tastes differ
_FOLDS = 8
_SURPRISE = 2.0  # standard deviations; a leaning under this is not worth weighing
_LEAST_TASTE, _MOST_TASTE = 0.4, 1.2  # standard deviation, in logits
_CARE, _CARE_PRIOR = np.array([0.0, 0.5, 1.0, 1.5]), np.array([0.05, 0.2, 0.55, 0.2])
_TASTES = np.linspace(-6, 6, 49)  # in standard deviations
_TASTE_PRIOR = -(_TASTES**2) / 2 - logsumexp(-(_TASTES**2) / 2)
_SHARES, _SHARE_PRIOR = np.array([0.999, 0.9, 0.7, 0.45]), np.array([0.55, 0.15, 0.15, 0.15])
_PRIOR: dict[Pattern, float] = {"backs": 0.6, "opposes": 0.25, "contrary": 0.15}


class Leaning(NamedTuple):
    voter: int
    pattern: Pattern
    model: int | None
    decided: float
    followed: float
    expected: float
    log_evidence: float


def far_voters(votes: Votes, voter: Integers) -> list[Leaning]:
    """The clearest leaning of each voter who is flagged, the clearest first.

    `voter` numbers each row's voter from 0, and is -1 where unknown. Clusters are prompts.
    """
    decided = votes.p_a != 0.5
    votes, voter = votes.take(decided), voter[decided] + 1  # the unknown are voter 0
    cast = sum_by(voter, votes.count, voter.max(initial=0) + 1)
    tested = (cast >= _FEWEST_VOTES) & (np.arange(len(cast)) > 0)
    if np.count_nonzero(cast) < _FEWEST_VOTERS or not tested.any():
        return []
    bar = np.log(max(_LEAST_EVIDENCE, tested.sum() / _MOST_FLAGS))
    found: list[Leaning] = []
    # Once more without those found, who may have hidden an ally, or made the honest look odd.
    for _ in range(2):
        trusted = np.ones(len(cast), bool)
        trusted[[one.voter + 1 for one in found]] = False
        with one_blas_thread():
            weighed = list(_leanings(votes, voter, cast, tested, trusted))
        clearest = {one.voter: one for one in sorted(weighed, key=lambda one: one.log_evidence)}
        if not (found := [one for one in clearest.values() if one.log_evidence >= bar]):
            break
    return sorted(found, key=lambda one: (-one.log_evidence, one.voter))


def _consensus(
    votes: Votes, voter: Integers, cast: Floats, trusted: Mask
) -> tuple[Integers, Floats, Floats]:
    """Each voter's fold, and folds x models: strengths and their variances from the other folds."""
    size = len(votes.models)
    fold = np.empty(len(cast), np.int8)
    fold[np.argsort(-cast, kind="stable")] = np.arange(len(cast)) % _FOLDS
    # A voter's taste does not average out, so many votes by one say less than by many.
    weight = trusted / (1 + cast * (2 / size) * _LEAST_TASTE**2 / 4)
    weight[0] = 1
    seats, mass = Seats.listed(votes.a, votes.b, size), votes.count * weight[voter]
    places = seats.of * _FOLDS + fold[voter]
    met, won = (
        sum_by(places, values, _FOLDS * len(seats.a)).reshape(-1, _FOLDS)
        for values in (mass, mass * votes.p_a)
    )
    # A tie of each model with one more keeps every strength finite.
    a, b = np.append(seats.a, np.arange(size)), np.append(seats.b, np.full(size, size))
    strengths, variances = np.zeros((2, _FOLDS, size))
    fitted = None  # each fold starts from the last
    for one in range(_FOLDS):
        others = np.arange(_FOLDS) != one
        count = np.append(met @ others, np.ones(size))
        wins, kept = np.append(won @ others, np.full(size, 0.5)), count > 0
        p_a = wins[kept] / count[kept]
        cells = Cells(size + 1, a[kept], b[kept], count[kept], p_a, np.empty((0, len(p_a))))
        fitted = fit(cells, fitted)
        p = cells.chances(fitted)
        strengths[one] = fitted[:size]
        variances[one] = 1 / cells.by_model(cells.count * p * (1 - p))[:size]
    return fold, strengths, variances


def _leanings(
    votes: Votes, voter: Integers, cast: Floats, tested: Mask, trusted: Mask
) -> Iterator[Leaning]:
    fold, strengths, variances = _consensus(votes, voter, cast, trusted)
    size = len(votes.models)
    # A batch of voters at a time, with a cell for each voter and model, and one for the underdogs.
    order = np.flatnonzero(tested[voter])
    order = order[np.argsort(voter[order], kind="stable")]
    ends = np.searchsorted(voter[order], voter[order[_BATCH::_BATCH]])
    taste = None
    for rows in filter(len, np.split(order, ends)):
        who = voter[rows]
        gap = strengths[fold[who], votes.a[rows]] - strengths[fold[who], votes.b[rows]]
        sides = _sides(votes.take(rows), gap)
        gaps, who = np.concatenate([gap, -gap, -np.abs(gap)]), np.tile(who, 3)
        subject = np.concatenate([sides.a[: 2 * len(rows)], np.full(len(rows), size)])
        keys, cell = np.unique(who.astype(np.int64) * (size + 1) + subject, return_inverse=True)
        owner, subject = np.divmod(keys, size + 1)
        of_model, p, weight = subject < size, expit(gaps), _weights(sides, cell)
        decided, excess, spread = (
            sum_by(cell, values, len(keys))
            for values in (sides.count, weight * (sides.p_a - p), weight * p * (1 - p))
        )
        doubt = variances[fold[owner], np.minimum(subject, size - 1)]
        taste = taste or _taste(excess[of_model], spread[of_model], doubt[of_model])
        surprise = np.where(of_model, np.abs(excess), excess)
        surprise /= np.sqrt(spread * np.where(of_model, 1 + spread * taste**2, 2))
        # For a clear favourite, even a long run of wins is few standard deviations from the rest.
        won = sum_by(cell, sides.count * sides.p_a, len(keys))
        surprise[of_model & (decided >= _LONG_RUN) & (won % decided == 0)] = np.inf
        worth = np.flatnonzero(((decided >= _FEWEST_VOTES) & (surprise > _SURPRISE))[cell])
        worth = worth[np.argsort(cell[worth], kind="stable")]
        for own in filter(len, np.split(worth, np.flatnonzero(np.diff(cell[worth])) + 1)):
            one, theirs, gap = cell[own[0]], sides.take(own), gaps[own]
            pattern: Pattern = "backs" if of_model[one] else "contrary"
            if excess[one] < 0:
                pattern, theirs, gap = "opposes", replace(theirs, p_a=1 - theirs.p_a), -gap
            # A model that fills more of the voter's battles is likelier to be the one.
            share = decided[one] / (2 * cast[owner[one]]) if of_model[one] else 1
            views = taste**2 + variances[fold[owner[one]]]
            factor = _log_factor(replace(theirs, count=weight[own]), gap, views)
            yield Leaning(
                int(owner[one]) - 1,
                pattern,
                int(subject[one]) if of_model[one] else None,
                decided[one],
                float(theirs.count @ theirs.p_a),
                float(theirs.count @ expit(gap)),
                factor + np.log(_PRIOR[pattern] * share),
            )


def _sides(votes: Votes, gap: Floats) -> Votes:
    """Each vote three times, with in seat A: its A, its B, and its underdog."""
    thrice = votes.take(np.tile(np.arange(len(gap)), 3))
    turned = np.concatenate([np.zeros(len(gap), bool), np.ones(len(gap), bool), gap > 0])
    a, b = np.where(turned, (thrice.b, thrice.a), (thrice.a, thrice.b))
    return replace(thrice, a=a, b=b, p_a=np.where(turned, 1 - thrice.p_a, thrice.p_a))


def _weights(votes: Votes, cell: Integers) -> Floats:
    """A cell's n votes on one prompt count as the root of n: the voter may like that one answer."""
    count = votes.count.astype(np.float64)
    if votes.cluster is None:
        return count
    rows = np.flatnonzero(votes.cluster != NO_CLUSTER)
    # Clusters may be hashes. An odd factor keeps cells apart in the sum, which wraps around.
    keys = votes.cluster[rows] + cell[rows] * np.int64(0x1E3779B97F4A7C15)
    _, group = np.unique(keys, return_inverse=True)
    count[rows] /= np.sqrt(np.bincount(group, count[rows]))[group]
    return count


def _taste(excess: Floats, spread: Floats, doubt: Floats) -> float:
    """How far voters differ about a model: so far that the typical cell is no surprise.

    That is the median, less its standard error, since a few voters' luck shows little.
    """
    telling = spread >= 1
    if telling.sum() < _FEWEST_CELLS:
        return _LEAST_TASTE
    each = (excess**2 / ndtri(0.75) ** 2 - spread)[telling] / spread[telling] ** 2 - doubt[telling]
    variance = np.quantile(each, 0.5 - 0.5 / np.sqrt(len(each)))
    return float(np.sqrt(np.clip(variance, _LEAST_TASTE**2, _MOST_TASTE**2)))


def _log_factor(votes: Votes, gaps: Floats, variances: Floats) -> float:
    """For "this voter backs seat A". `variances` are those of the voter's view of each model."""
    weight, size = votes.count, len(variances)
    net = (sum_by(votes.a, weight, size) - sum_by(votes.b, weight, size)) / weight.sum()
    tastes = _TASTES * np.sqrt(net**2 @ variances)
    gaps, same = np.unique(gaps, return_inverse=True)
    wins, losses = (sum_by(same, weight * x, len(gaps)) for x in (votes.p_a, 1 - votes.p_a))
    logits = _CARE[:, None, None] * gaps + tastes[:, None]
    honest = log_expit(logits) @ (wins + losses) - logits @ losses
    against = (1 - _SHARES[:, None]) * expit(-gaps)
    leaning = np.log1p(-against) @ wins + np.log(against) @ losses
    return float(
        np.logaddexp.reduce(leaning + np.log(_SHARE_PRIOR))
        - np.logaddexp.reduce(honest + np.log(_CARE_PRIOR)[:, None] + _TASTE_PRIOR, axis=None)
    )
