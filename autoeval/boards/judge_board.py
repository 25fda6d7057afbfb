"""The board that a judge's votes alone give. No human score has any part in it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy.special import expit

from autoeval.boards.board import islands, to_votes
from autoeval.data.style import style_gaps
from autoeval.rating import MEAN_SCORE, POINTS_PER_LOGIT, Floats, Integers
from autoeval.rating.bradley_terry import NO_CLUSTER, Seats, Votes, fit, row_cells, sum_by
from autoeval.rating.matrices import one_blas_thread
from autoeval.rating.ratings import Ratings, rate
from autoeval.rating.target_votes import TargetVotes
from data_schemas.board import RatingSettings
from data_schemas.pack import Opponents

# No model's name holds a NUL, so these cannot collide with one.
_AS_TARGET = "\0target"
_HUB = "\0hub"
_HUB_VOTES = 0.01


class JudgeBoard:
    """From the judge's `vote`s on battles between incumbents. It is fitted when first read.

    Each incumbent stands on this board twice: as a target in seat A, and as the others'
    opponent. A refitted judge has it held out in the first role and knows it in the second.
    For any other judge the two scores are the same.

    Attributes:
        targets: The models in seat A, by name.
    """

    def __init__(self, battles: pl.DataFrame, settings: RatingSettings) -> None:
        self._battles = battles
        self._settings = settings.model_copy(update={"cluster": "none", "ties": "half"})
        rows = to_votes(battles.with_columns(p_a="vote"), self._settings)
        self._rows = replace(rows, count=rows.count.astype(np.float64))
        self._totals, self._spread = _by_seats(self._rows)
        self._names = np.array(rows.models, object)
        self._is_target = np.bincount(self._totals.a, minlength=len(rows.models)) > 0
        self.targets: list[str] = self._names[self._is_target].tolist()

    def disconnected(self) -> list[str]:
        """The models that no chain of battles joins to the most others."""
        _, *others = islands(self._totals.models, self._totals.a, self._totals.b)
        return sorted(model for island in others for model in island)

    @property
    def opponents(self) -> Opponents:
        return self._fit[0]

    @cached_property
    def dispersion(self) -> float:
        """That of a typical vote."""
        totals, own = self._totals, self._fit[1][self._totals.a]
        expected = expit((own - self._against(self.opponents, totals)) / POINTS_PER_LOGIT)
        observed = self._spread + np.sum(totals.count * (totals.p_a - expected) ** 2)
        return float(observed / np.sum(totals.count * expected * (1 - expected)))

    @cached_property
    def votes(self) -> TargetVotes:
        """Those of the `targets`, numbered in their order."""
        number = np.cumsum(self._is_target) - 1

        def of(rows: Votes, clusters: Integers, near: Floats) -> TargetVotes:
            against, count = self._against(self.opponents, rows), np.asarray(rows.count, np.float64)
            return TargetVotes(against, rows.p_a, count, clusters, number[rows.a], near)

        # The totals give the same scores sooner, though not their variances.
        alone = np.full(len(self._totals.a), NO_CLUSTER)
        near = of(self._totals, alone, self._fit[1][self._is_target]).scores
        return of(self._rows, _clusters(self._battles), near)

    def other_votes(self, p_a: Floats, board: Opponents) -> TargetVotes:
        """On the same battles, against the scores of another board of these models."""
        near = np.array([board.scores[model] for model in self.targets])
        return replace(self.votes, against=self._against(board, self._rows), p_win=p_a, near=near)

    def _against(self, board: Opponents, rows: Votes) -> Floats:
        scores = np.array([board.scores.get(model, np.nan) for model in rows.models])
        return _less_style(scores.take(rows.b), board, rows.style)

    @cached_property
    def _fit(self) -> tuple[Opponents, Floats]:
        """And each model's score as a target."""
        votes, met = _in_two_roles(self._totals), np.unique(self._totals.b)
        if self._settings.style_control or self._settings.reweight:
            ratings = rate(votes, self._settings)
            opponents = opponents_of(ratings, self._names[met], self._settings)
            return opponents, ratings.scores[len(self._names) : -1]
        with one_blas_thread():  # a whole rating spends most of its time on intervals
            scores = MEAN_SCORE + POINTS_PER_LOGIT * fit(row_cells(votes))
        named = dict(zip(self._names[met], scores[met].tolist(), strict=True))
        return Opponents(scores=named), scores[len(self._names) : -1]


def _by_seats(rows: Votes) -> tuple[Votes, float]:
    """One row for all with the same seats, unless style tells them apart; and the squares lost."""
    if rows.style is not None:
        return rows, 0.0
    a, b, seats = Seats.listed(rows.a, rows.b, len(rows.models))
    won = rows.p_a * rows.count
    count, wins = sum_by(seats, rows.count, len(a)), sum_by(seats, won, len(a))
    met = count > 0
    totals = Votes(rows.models, a[met], b[met], wins[met] / count[met], count[met])
    return totals, max(0.0, float(np.sum(won * rows.p_a) - np.sum(wins[met] * totals.p_a)))


def _in_two_roles(votes: Votes) -> Votes:
    """Weak ties keep the board connected and finite, even under a judge that is never in doubt."""
    size = len(votes.models)
    each, ties = np.arange(size), 3 * size
    return Votes(
        (*votes.models, *(model + _AS_TARGET for model in votes.models), _HUB),
        np.concatenate([votes.a + size, each + size, each, each + size]),
        np.concatenate([votes.b, each, np.full(2 * size, 2 * size)]),
        np.concatenate([votes.p_a, np.full(ties, 0.5)]),
        np.concatenate([votes.count, np.ones(size), np.full(2 * size, _HUB_VOTES)], dtype=float),
        style=None if votes.style is None else np.pad(votes.style, ((0, ties), (0, 0))),
    )


def opponents_of(ratings: Ratings, models: Iterable[str], settings: RatingSettings) -> Opponents:
    scores = dict(zip(ratings.models, ratings.scores.tolist(), strict=True))
    features = settings.style_features if settings.style_control else ()
    gaps = np.eye(len(features) + 1, len(features), k=-1)  # none, then one unit of each
    base, *with_each = (POINTS_PER_LOGIT * ratings.style_logits(gaps)).tolist()
    return Opponents(
        scores={model: scores[model] for model in models},
        style_worth={name: points - base for name, points in zip(features, with_each, strict=True)},
        style_base=base,
    )


def target_votes(opponents: Opponents, battles: pl.DataFrame, vote: str) -> TargetVotes | None:
    """Those of the one model in seat A, in column `vote`; None if it met none of these."""
    if (battles := meeting(opponents, battles)).is_empty():
        return None
    scores = np.array([opponents.scores[model] for model in battles["model_b"]])
    gaps = style_gaps(battles, list(opponents.style_worth)) if opponents.style_worth else None
    p_win, count = (battles[name].cast(pl.Float64).to_numpy() for name in (vote, "count"))
    return TargetVotes(_less_style(scores, opponents, gaps), p_win, count, _clusters(battles))


def meeting(opponents: Opponents, battles: pl.DataFrame) -> pl.DataFrame:
    met = battles["model_b"].is_in(list(opponents.scores))
    return battles if met.all(ignore_nulls=False) else battles.filter(met)


def prompt_of(battles: pl.DataFrame) -> pl.Expr:
    """What tells that two votes share a prompt; null where nothing does."""
    known = [
        name for name in ("prompt_key", "prompt_id", "prompt_label") if name in battles.columns
    ]
    return pl.coalesce(known) if known else pl.repeat(None, pl.len(), dtype=pl.String)


def _clusters(battles: pl.DataFrame) -> Integers:
    """A code for each prompt of each model in seat A."""
    if not (prompts := battles.select(prompt_of(battles)).to_series()).count():
        return np.full(battles.height, NO_CLUSTER)
    own = np.unique(prompts.hash(0) ^ battles["model_a"].hash(1), return_inverse=True)[1]
    return np.where(prompts.is_null(), NO_CLUSTER, own)


def _less_style(scores: Floats, board: Opponents, gaps: Floats | None) -> Floats:
    """The opponents' scores, less what style gives the target."""
    if gaps is None:
        return scores
    return np.asarray(scores - board.style_base - gaps @ list(board.style_worth.values()))
