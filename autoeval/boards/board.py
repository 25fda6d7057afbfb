"""The board of a battle table: from polars to the rating's arrays and back."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from autoeval.boards.clusters import clusters_of
from autoeval.data.battles import models_in
from autoeval.data.style import style_gaps
from autoeval.errors import InputError, listed
from autoeval.rating import Floats, Integers, Mask
from autoeval.rating.bradley_terry import Votes
from autoeval.rating.ratings import Ratings, rate
from autoeval.rating.unbounded import components
from data_schemas.board import BoardRow, Interval, Leaderboard, PairRecord, RatingSettings
from data_schemas.tables import OUTCOME

_SEATS = ("model_a", "model_b")
_SELF_BATTLE = pl.col("model_a") == pl.col("model_b")
_TIE = pl.col("outcome").is_in(["tie", "both_bad"])
_THIN = 20  # effective votes; below this the interval is over a tenth wider than the sandwich
_SAMPLE = 20_000  # rows
_MOST_PAIRED = 150  # models, whose pairs grow as their square


def needs_text(settings: RatingSettings) -> bool:
    return settings.style_control or (settings.cluster == "prompt" and not settings.arena_exact)


def to_votes(battles: pl.DataFrame, settings: RatingSettings) -> Votes:
    """The rows that count, in their order. Models are sorted by name."""
    # Each name is looked up once, here. All later work is on small numbers.
    battles = _counted(battles.with_columns(_coded(battles)), settings)
    return Votes(
        *_numbered(battles),
        battles["p_a"].to_numpy(),
        battles["count"].to_numpy(),
        clusters_of(battles, settings),
        style_gaps(battles, settings.style_features) if settings.style_control else None,
    )


def fit_board(battles: pl.DataFrame, settings: RatingSettings) -> Ratings:
    return rate(to_votes(battles, settings), settings)


def connected_components(battles: pl.DataFrame) -> list[list[str]]:
    """The sets of models that a chain of battles joins, the largest first."""
    return islands(*_numbered(_coded(battles)))


def islands(models: tuple[str, ...], a: Integers, b: Integers) -> list[list[str]]:
    """As `connected_components`, from the numbers of the models in each seat."""
    labels = components(np.concatenate([a, b]), np.concatenate([b, a]), len(models))
    groups = [[models[at] for at in np.flatnonzero(labels == label)] for label in set(labels)]
    return sorted(groups, key=lambda group: (-len(group), group))


def rank_spread(
    scores: Floats, low: Floats, high: Floats, counted: Mask | bool = True
) -> tuple[Integers, Integers, Integers]:
    """Each model's rank by score, and the best and worst that the intervals allow.

    Equal scores share a rank. An open bound is infinite. Only `counted` models can be ahead.
    """
    counted = np.broadcast_to(counted, len(scores))

    def place(theirs: Floats, own: Floats) -> Integers:
        order = np.sort(theirs[counted])
        ahead = len(order) - np.searchsorted(order, own, side="right")
        return np.asarray(1 + ahead - (counted & (theirs > own)))

    # Rounding must not break a tie.
    return place(scores, scores + 1e-6), place(low, high), place(high, low)


def ranked(rows: Sequence[BoardRow]) -> list[BoardRow]:
    """The rows with their ranks among those that have earned one, best first."""
    scores, low, high = as_arrays(rows)
    places = np.transpose(rank_spread(scores, low, high, np.array([r.has_rank for r in rows])))
    placed = [
        row.model_copy(update={"rank": rank, "best_rank": best, "worst_rank": worst})
        for row, (rank, best, worst) in zip(rows, places.tolist(), strict=True)
    ]
    return sorted(placed, key=lambda row: (row.rank, -round(row.score, 6), row.model))


def interval_of(ratings: Ratings, model: str) -> Interval:
    row = ratings.models.index(model)
    low, high = (_finite(bounds[row]) for bounds in (ratings.low, ratings.high))
    return Interval(score=ratings.scores[row], low=low, high=high)


def shifted(interval: Interval, points: float) -> Interval:
    low, high = (
        None if bound is None else bound + points for bound in (interval.low, interval.high)
    )
    return Interval(score=interval.score + points, low=low, high=high)


def as_arrays(intervals: Iterable[Interval]) -> tuple[Floats, Floats, Floats]:
    """Scores and bounds, with open bounds infinite."""
    scores, low, high = np.array([(i.score, i.low, i.high) for i in intervals], np.float64).T
    return scores, np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)


def leaderboard(battles: pl.DataFrame, settings: RatingSettings) -> Leaderboard:
    votes = to_votes(battles, settings)
    ratings = rate(votes, settings)
    thin = ratings.rated & (ratings.effective_votes < _THIN) | (ratings.votes < _THIN)
    rows = [
        BoardRow(
            model=model,
            score=ratings.scores[index],
            low=_finite(ratings.low[index]),
            high=_finite(ratings.high[index]),
            votes=round(ratings.votes[index]),
            note=ratings.notes[index],
            few_votes=thin[index],
        )
        for index, model in enumerate(ratings.models)
    ]
    coefficients: dict[str, float] = {}
    if ratings.style is not None:
        for index in np.flatnonzero(ratings.style.fitted):
            coefficients[settings.style_features[index]] = ratings.style.coefficients[index]
    outcome, count = pl.col("outcome").cast(OUTCOME), pl.col("count")
    each = (count.filter(outcome == kind).sum().alias(kind) for kind in OUTCOME.categories)
    totals = battles.select(each).row(0)
    return Leaderboard(
        models=ranked(rows),
        outcomes={kind: round(n) for kind, n in zip(OUTCOME.categories, totals, strict=True) if n},
        style_coefficients=coefficients,
        settings=settings,
        warnings=[
            *_left_out(battles, votes, settings),
            *_cautions(ratings, votes, settings),
            *_unused_settings(coefficients, settings),
        ],
    )


def head_to_head(
    battles: pl.DataFrame, models: Sequence[str], settings: RatingSettings
) -> list[PairRecord]:
    """The votes that count between each two of the first of these models, in their order."""
    models = [*filter(models_in(battles).__contains__, models)][:_MOST_PAIRED]
    seats = (pl.col(seat).cast(pl.String).cast(pl.Enum(models), strict=False) for seat in _SEATS)
    rows = _counted(battles.select(*_SEATS, "outcome", "p_a", "count"), settings)
    a, b, share, count = pl.col("model_a"), pl.col("model_b"), pl.col("share"), pl.col("count")
    pairs = (
        rows.with_columns(seats)
        .drop_nulls(_SEATS)
        .with_columns(share=pl.when(a < b).then("p_a").otherwise(1 - pl.col("p_a")))
        .group_by(
            model=pl.when(a < b).then(a).otherwise(b), opponent=pl.when(a < b).then(b).otherwise(a)
        )
        .agg(
            votes=count.sum(),
            wins=(count * (share > 0.5)).sum(),
            ties=(count * (share == 0.5)).sum(),
            losses=(count * (share < 0.5)).sum(),
            win_rate=((count * share).sum() / count.sum()).round(6),
        )
    )
    return [PairRecord(**row) for row in pairs.sort("model", "opponent").iter_rows(named=True)]


def _counted(battles: pl.DataFrame, settings: RatingSettings) -> pl.DataFrame:
    for column in _SEATS:
        if missing := battles[column].null_count():
            raise InputError(
                f"A board needs both models' names, but {column} is empty in {missing:,} of "
                f"{battles.height:,} rows. Fill it in or remove those rows."
            )
    dropped = _SELF_BATTLE | _TIE if settings.ties == "drop" else _SELF_BATTLE
    kept = battles.select(~dropped).to_series()
    if not kept.any():
        raise InputError(
            f"None of the {battles.height:,} rows is a vote that counts. A board needs votes "
            "between two different models, and with ties dropped, some that one of them won."
        )
    return battles if kept.all() else battles.filter(kept)


def _coded(battles: pl.DataFrame) -> pl.DataFrame:
    """The seats as categories. A known list is the quicker, and a sample mostly has all of it."""
    seats = battles.select(_SEATS)
    if seats.height > _SAMPLE and seats.dtypes == [pl.String, pl.String]:
        names = pl.concat(seats.gather_every(seats.height // _SAMPLE)).drop_nulls()
        if not (names.unique_counts() == 1).any():  # or else there are likely to be more
            coded = seats.select(pl.all().cast(pl.Enum(names.unique().sort()), strict=False))
            if not any(seat.has_nulls() for seat in coded):
                return coded
    return seats.select(pl.all().cast(pl.Categorical))


def _numbered(battles: pl.DataFrame) -> tuple[tuple[str, ...], Integers, Integers]:
    """The models by name, and the number among them of each row's A and B."""
    a, b = (battles[seat].to_physical().to_numpy() for seat in _SEATS)
    kind = battles.schema[_SEATS[0]]
    if isinstance(kind, pl.Enum):
        step = 1 + len(a) // _SAMPLE
        if len(np.union1d(a[::step], b[::step])) == len(kind.categories):
            return tuple(kind.categories), a.astype(np.int32), b.astype(np.int32)
    codes = np.union1d(*(np.flatnonzero(np.bincount(seat)) for seat in (a, b)))
    names = pl.Series(codes.astype(a.dtype)).cat.to(kind).sort()
    numbers = np.zeros(codes[-1] + 1, dtype=np.int32)
    numbers[names.to_physical()] = np.arange(len(names))
    return tuple(names), numbers.take(a), numbers.take(b)


def _left_out(battles: pl.DataFrame, votes: Votes, settings: RatingSettings) -> Iterator[str]:
    if len(votes.a) == battles.height:
        return
    if count := battles.filter(_SELF_BATTLE)["count"].sum():
        yield f"Votes of a model against itself were left out: {count:,}."
    if settings.ties == "drop" and (count := battles.filter(_TIE & ~_SELF_BATTLE)["count"].sum()):
        yield f"Ties and both-bad votes were left out, as asked: {count:,}."
    if gone := models_in(battles) - set(votes.models):
        yield f"Not on the board, because none of their votes is left: {listed(sorted(gone))}."


def _cautions(ratings: Ratings, votes: Votes, settings: RatingSettings) -> Iterator[str]:
    def names(chosen: Mask) -> str:
        return listed(sorted(ratings.models[index] for index in np.flatnonzero(chosen)))

    no_low, no_high = np.isinf(ratings.low), np.isinf(ratings.high)
    if not ratings.rated.any():
        yield "No two models have both won and lost against each other, so no score is an estimate."
    if (top := no_high & ~no_low).any():
        yield f"Undefeated against the rest, so there is no upper limit: {names(top)}."
    if (bottom := no_low & ~no_high).any():
        yield f"Winless against the rest, so there is no lower limit: {names(bottom)}."
    if (apart := no_low & no_high).any():
        yield (
            f"Not connected to the main board by a chain of wins or of losses: {names(apart)}. "
            "These scores cannot be compared with the others."
        )
    if ratings.too_narrow.any():
        yield (
            f"Arena's exact formula gives a falsely tight interval for: {names(ratings.too_narrow)}"
            ". The default formula gives an honest one."
        )
    if (thin := ratings.rated & ~ratings.too_narrow & (ratings.effective_votes < _THIN)).any():
        unit = "votes" if votes.cluster is None else "prompts"
        effect = "may be too narrow" if settings.arena_exact else "allow for that"
        yield (
            f"In effect, fewer than {_THIN} independent {unit} stand behind: {names(thin)}. "
            f"Their intervals {effect}."
        )


def _unused_settings(coefficients: dict[str, float], settings: RatingSettings) -> Iterator[str]:
    unfitted = set(settings.style_features) - set(coefficients)
    if settings.style_control and unfitted:
        yield (
            f"The scores are not controlled for: {listed(sorted(unfitted))}. The votes cannot "
            "measure a feature that never differs, that follows from the models or the other "
            "features, or that decides every vote in which it differs."
        )
    if settings.arena_exact and settings.cluster == "prompt":
        yield "Arena's exact formulas have no clusters, so votes were not clustered by prompt."


def _finite(bound: float) -> float | None:
    return bound if math.isfinite(bound) else None
