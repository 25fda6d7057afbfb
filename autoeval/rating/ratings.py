"""From votes to Arena scores with 95% intervals."""

import difflib
from dataclasses import dataclass, replace

import numpy as np

from autoeval.errors import InputError
from autoeval.rating import MEAN_SCORE, POINTS_PER_LOGIT, Floats, Mask
from autoeval.rating.bradley_terry import NO_CLUSTER, Votes, pair_cells
from autoeval.rating.estimate import StyleEffect, estimate
from autoeval.rating.matrices import one_blas_thread
from autoeval.rating.unbounded import Groups, find_groups, open_bounds, place
from data_schemas.board import Anchor, RatingSettings

_FEW_VOTES = 5


@dataclass(frozen=True)
class Ratings:
    """One entry for each of `models`, in points. A bound is infinite where the votes set none."""

    models: tuple[str, ...]
    scores: Floats
    low: Floats
    high: Floats
    variances: Floats
    votes: Floats  # that each took part in
    rated: Mask  # has a finite estimate; without an anchor, these models' mean is 1000
    notes: tuple[str | None, ...]
    effective_votes: Floats  # the independent votes or clusters behind an interval; 0 if not rated
    too_narrow: Mask  # Arena's formula claims more than the votes can show; see `arena_exact`
    style: StyleEffect | None

    def style_logits(self, raw_gaps: Floats) -> Floats:
        """What style adds to side A's logit in battles with these gaps (rows x features)."""
        return np.zeros(len(raw_gaps)) if self.style is None else self.style.logits(raw_gaps)


def rate(votes: Votes, settings: RatingSettings) -> Ratings:
    votes.check()
    with one_blas_thread():
        return _rate(_as_asked(votes, settings), settings)


def _rate(votes: Votes, settings: RatingSettings) -> Ratings:
    pairs = pair_cells(votes)
    groups = find_groups(pairs, votes.models)
    rated = groups.main

    strengths, below, above, effective_votes = np.zeros((4, len(rated)))
    variances, too_narrow, style = np.full(len(rated), np.inf), np.zeros_like(rated), None
    if rated.any():
        inner = votes.among(rated)
        main = estimate(inner, pairs if rated.all() else pair_cells(inner), settings)
        strengths[rated], below[rated], above[rated] = main.strengths, main.below, main.above
        variances[rated], effective_votes[rated] = main.variances, main.effective_votes
        too_narrow[rated], style = main.too_narrow, main.style

    low, high = strengths - below, strengths + above
    notes = [_caution(*model) for model in zip(effective_votes.tolist(), too_narrow, strict=True)]
    if not rated.all():
        outer = votes.take(~(rated[votes.a] & rated[votes.b]))
        offset = np.zeros(len(outer.a))
        if style is not None and outer.style is not None:
            offset = style.logits(outer.style)
        for group in np.flatnonzero(np.bincount(groups.label, ~rated) > 1):
            members = groups.label == group
            own = replace(outer.among(members), style=None)
            within = estimate(own, pair_cells(own), RatingSettings())
            below[members], above[members] = within.below, within.above
        strengths = place(outer, offset, groups, strengths[rated])
        low, high = open_bounds(outer, offset, groups, strengths, below, above)
        for model in np.flatnonzero(~rated).tolist():
            notes[model] = _why_unrated(model, outer, groups, low[model], high[model])

    origin = _origin(votes.models, strengths, rated, settings.anchor)
    return Ratings(
        votes.models,
        origin + POINTS_PER_LOGIT * strengths,
        origin + POINTS_PER_LOGIT * low,
        origin + POINTS_PER_LOGIT * high,
        POINTS_PER_LOGIT**2 * variances,
        pairs.by_model(pairs.count),
        rated,
        tuple(notes),
        effective_votes,
        too_narrow,
        style,
    )


def _as_asked(votes: Votes, settings: RatingSettings) -> Votes:
    """The votes with only the style and clusters that the settings use."""
    style = votes.style if settings.style_control else None
    if settings.style_control:
        shape = (len(votes.a), len(settings.style_features))
        if style is None or style.shape != shape or not np.isfinite(style).all():
            raise InputError(
                "Style control needs a finite gap in every vote for each of: "
                f"{', '.join(settings.style_features)}."
            )
    cluster = None if settings.arena_exact or settings.cluster == "none" else votes.cluster
    if cluster is not None and cluster.max() < 0:
        cluster = None
    if cluster is not None and (cluster.min() < NO_CLUSTER or cluster.max() >= len(cluster)):
        # Codes index arrays from here on, so they must be small.
        renumbered = np.unique(cluster, return_inverse=True)[1]
        cluster = np.where(cluster == NO_CLUSTER, NO_CLUSTER, renumbered)
    return replace(votes, style=style, cluster=cluster)


def _caution(effective_votes: float, too_narrow: bool) -> str | None:
    if too_narrow:
        return "Arena's formula gives a falsely tight interval here: do not rely on it."
    return "Rests on very few independent votes." if effective_votes < _FEW_VOTES else None


def _why_unrated(model: int, votes: Votes, groups: Groups, low: float, high: float) -> str:
    alone = (groups.label == groups.label[model]).sum() == 1
    shares = np.concatenate([votes.p_a[votes.a == model], 1 - votes.p_a[votes.b == model]])
    if len(shares) == 0:
        return "Has no votes: its score is a placeholder."
    undefeated, winless = alone and shares.min() > 0.5, alone and shares.max() < 0.5
    if np.isfinite(low):
        record = "Undefeated" if undefeated else "In a group that never lost to the rest"
        return f"{record}: the votes set no upper limit."
    if np.isfinite(high):
        record = "Winless" if winless else "In a group that never beat the rest"
        return f"{record}: the votes set no lower limit."
    record = "Undefeated, but not" if undefeated else "Winless, and not" if winless else "Not"
    return f"{record} connected to the main board: its score cannot be compared."


def _origin(
    models: tuple[str, ...], strengths: Floats, rated: Mask, anchor: Anchor | None
) -> float:
    """The score of strength 0."""
    if anchor is None:
        return MEAN_SCORE
    if anchor.model not in models:
        closest = difflib.get_close_matches(anchor.model, models, n=1, cutoff=0)[0]
        raise InputError(
            f"The anchor {anchor.model!r} is not among the {len(models)} models in the votes. "
            f"The closest name is {closest!r}."
        )
    index = models.index(anchor.model)
    if not rated[index]:
        raise InputError(
            f"The anchor {anchor.model!r} has no finite score: it is undefeated, winless or not "
            "linked to the main board. Anchor on a model with both wins and losses there."
        )
    return anchor.score - POINTS_PER_LOGIT * float(strengths[index])
