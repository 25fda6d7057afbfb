"""How alike two models' answers are, and what the incumbents' pairs say that this is worth."""

from typing import NamedTuple

import numpy as np
import polars as pl

from autoeval.checks.pairs import extensions
from autoeval.data.battles import exchange_texts
from autoeval.method.calibrate import Reference
from autoeval.method.losses import IS_KNOWN
from autoeval.method.peers import unit_sketches
from autoeval.rating.variogram import Variogram

_MOST_READ = 50  # pairs of answers, for additions: a shortlist has many pairs of models
_FEWEST_SHARED = 10  # prompts, for the distance of a pair of incumbents


class Likeness(NamedTuple):
    """Of one model's answers to another's."""

    changed: float = 1.0  # the share of the prompts on which they differ
    distance: float = 1.0  # on those: 1 less the mean cosine of their word counts
    extended: float = 0.0  # the share of those where it gives the other's answer, and more
    shortened: float = 0.0  # or the other does


def sketched(answers: pl.DataFrame) -> pl.DataFrame:
    """The answers in seat A, read once for any number of likenesses."""
    own = answers.unique("context_key").sort("context_key")
    return own.select(
        "context_key",
        "key_a",
        known=IS_KNOWN,
        text=exchange_texts(own["conversation_a"])["response"],
        sketch=pl.Series(unit_sketches(own["prompt_key"], own["conversation_a"])),
    )


def likeness_of(ours: pl.DataFrame, theirs: pl.DataFrame) -> Likeness:
    """Of answers that are `sketched`.

    A prompt that only one was asked, or left blank, counts as quite different. One on which a call
    failed is left out, as the bounds allow for it.
    """
    both = ours.join(theirs, "context_key", suffix="'", maintain_order="left")
    unshared, both = ours.height + theirs.height - 2 * both.height, both.filter("known", "known'")
    rows = both.filter(pl.col("key_a") != pl.col("key_a'"))
    if not (changed := rows.height + unshared):
        return Likeness(0.0, 0.0)
    if rows.is_empty():
        return Likeness(changed / (both.height + unshared))
    alike = float(np.sum(rows["sketch"].to_numpy() * rows["sketch'"].to_numpy(), dtype=np.float64))
    some = rows.head(_MOST_READ)  # keys are hashes, so these are a random part
    extended, shortened = (
        float(found.mean()) * rows.height / changed
        for found in extensions(some["text"], some["text'"])
    )
    return Likeness(changed / (both.height + unshared), 1 - alike / changed, extended, shortened)


def variogram_of(reference: Reference) -> Variogram:
    """Each incumbent's error is that of a calibration without its family."""
    peers, calibrator = reference.evidence.peers, reference.calibrator
    if peers is None or calibrator is None:
        return Variogram()
    models = reference.report.incumbents
    sure = {m: at for at, m in enumerate(models) if m in reference.incumbents.established}
    names, model = peers.models
    place = np.array([sure.get(name, -1) for name in names])[model]
    met, (shared, apart) = 0, np.zeros((2, len(models), len(models)))
    for rows, similarity in peers.among_themselves:
        own = place[rows]
        first, second = np.nonzero((own[:, None] >= 0) & (own[:, None] < own))
        pairs, alike = (own[first], own[second]), similarity[first, second]
        met += len(alike)
        shared[pairs] += alike != 1
        apart[pairs] += 1 - alike
    if not shared.any():
        return Variogram()
    one, other = known = np.nonzero(shared >= _FEWEST_SHARED)
    errors = reference.incumbents.human_scores(models)[0]
    errors = errors - [estimate.centre for estimate in calibrator.held_out]
    distances = apart[known] / shared[known]
    unrelated = Variogram(float(shared.sum() / met), float(apart.sum() / shared.sum()))
    return unrelated.fitted(distances, errors[one] - errors[other], len(sure))
