"""How alike two models' answers are, and what the incumbents' pairs say that this is worth."""

from typing import NamedTuple

import numpy as np
import polars as pl

from autoeval.checks.pairs import extensions
from autoeval.data.battles import exchange_texts
from autoeval.method.calibrate import Reference
from autoeval.method.losses import IS_OWN_FAILURE
from autoeval.method.peers import similarities
from autoeval.rating.variogram import Variogram

_FEWEST_SHARED = 10  # prompts, for the distance of a pair of incumbents


class Likeness(NamedTuple):
    """Of one model's answers to another's."""

    changed: float = 1.0  # the share of the prompts on which they differ
    distance: float = 1.0  # on those: 1 less the mean cosine of their word counts
    extended: float = 0.0  # the share of those where it gives the other's answer, and more
    shortened: float = 0.0  # or the other does


def likeness_of(ours: pl.DataFrame, theirs: pl.DataFrame) -> Likeness:
    """Of the answers in seat A.

    A prompt that only one was asked, or left blank, counts as quite different. One on which a call
    failed is left out, as the bounds allow for it.
    """
    one, other = (
        side.filter((pl.col("status") == "ok") | IS_OWN_FAILURE)
        .unique("context_key")
        .select("context_key", pl.col("^.*_a$|^prompt_key$"))
        for side in (ours, theirs)
    )
    both = one.join(other, "context_key", suffix="'").sort("context_key")
    unshared = len(set(ours["context_key"]) ^ set(theirs["context_key"]))
    rows = both.filter(pl.col("key_a") != pl.col("key_a'"))
    if not (changed := rows.height + unshared):
        return Likeness(0.0, 0.0)
    if rows.is_empty():
        return Likeness(changed / (both.height + unshared))
    sides = rows["conversation_a"], rows["conversation_a'"]
    alike = similarities(rows["prompt_key"], *sides)
    extended, shortened = extensions(*(exchange_texts(side)["response"] for side in sides))
    return Likeness(
        changed / (both.height + unshared),
        1 - float(alike.sum()) / changed,
        float(extended.sum()) / changed,
        float(shortened.sum()) / changed,
    )


def variogram_of(reference: Reference) -> Variogram:
    """Each incumbent's error is that of a calibration without its family."""
    peers, calibrator = reference.evidence.peers, reference.calibrator
    if peers is None or calibrator is None:
        return Variogram()
    models = reference.report.incumbents
    place = peers.answers["model"].replace_strict(models, range(len(models)), default=-1)
    pairs = peers.among_themselves
    one, other = place.to_numpy()[pairs.answer], place.to_numpy()[pairs.peer]
    rated = (one >= 0) & (one < other)
    if not (kept := rated & (pairs.similarity != 1)).any():
        return Variogram()
    apart = 1 - pairs.similarity[kept]
    codes, pair, shared = np.unique(
        (one * len(models) + other)[kept], return_inverse=True, return_counts=True
    )
    known = shared >= _FEWEST_SHARED
    one, other = np.divmod(codes[known], len(models))
    errors = reference.incumbents.human_scores(models)[0]
    errors = errors - [estimate.centre for estimate in calibrator.held_out]
    distances = (np.bincount(pair, apart) / shared)[known]
    unrelated = Variogram(float(kept.sum() / rated.sum()), float(apart.mean()))
    return unrelated.fitted(distances, errors[one] - errors[other], len(models))
