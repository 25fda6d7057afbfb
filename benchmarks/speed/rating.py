"""A board with intervals from a table in memory, against arena-rank's warm fit.

Both sides start from model names and winners as text. For style, the peer is given the gaps, while
we still make them from each side's counts. Our default differs from the peer on purpose (see
docs/method.md), so each fit is timed twice: as users run it, and with `arena_exact`, which must
give the peer's scores and bounds.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import polars as pl

from autoeval.boards.board import as_arrays, leaderboard
from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.outcomes import read_words
from autoeval.data.style import FEATURES, style_gaps
from benchmarks.speed import Row, require_agreement, run_peer
from data_schemas.board import Leaderboard, RatingSettings

VOTES, MODELS = 1_000_000, 200
TOLERANCE = 0.01  # points
_RUNS = 3
_WINNERS = pl.Series(["model_a", "model_b", "tie", "tie (bothbad)"])
_STYLE = {"length": (400, 0.6), "headers": (1, 0.1), "bold": (4, 0.1), "lists": (6, 0.05)}


def simulated_votes(rows: int, models: int, style: bool = False) -> pl.DataFrame:
    """Some models are sampled ten times as often as others, and 30% of the votes are ties."""
    random = np.random.default_rng(0)
    popularity = np.geomspace(1, 10, models)
    a, b = random.choice(models, (2, rows), p=popularity / popularity.sum())
    b = np.where(a == b, (b + 1) % models, b)
    strengths = random.normal(0, 0.6, models)
    names = pl.Series([f"some-lab-model-{index}-instruct" for index in range(models)])
    table = pl.DataFrame({"model_a": names.gather(a), "model_b": names.gather(b)})
    logits = strengths[a] - strengths[b]
    if style:
        means, effects = np.transpose([_STYLE[feature] for feature in FEATURES])
        habits = means * random.lognormal(0, 0.4, (models, len(FEATURES)))
        for column, seat in (("style_a", a), ("style_b", b)):
            counts = random.poisson(habits[seat] * random.lognormal(0, 0.5, (rows, 1)))
            table = table.with_columns(pl.DataFrame(counts, FEATURES).to_struct(column))
        logits += style_gaps(table, FEATURES) @ effects
    decided = random.logistic(size=rows) > logits
    winners = np.where(random.random(rows) < 0.3, random.integers(2, 4, rows), decided)
    return table.with_columns(winner=_WINNERS.gather(winners))


def ask_peer(
    votes: pl.DataFrame, features: Sequence[str] = (), reweight: bool = False, runs: int = 0
) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "votes.parquet"
        votes.select("model_a", "model_b", "winner", *features).write_parquet(path)
        return run_peer(".venv-arena-rank", "arena_rank_fit.py", path, reweight, runs, *features)


def side_by_side(board: Leaderboard, peer: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Our scores, lows and highs, and the peer's, in one order of the models."""
    rows = {row.model: row for row in board.models}
    theirs = [peer[key] for key in ("ratings", "rating_lower", "rating_upper")]
    return np.array(as_arrays(rows[model] for model in peer["competitors"])), np.array(theirs)


def _timed(votes: pl.DataFrame, settings: RatingSettings) -> tuple[Leaderboard, float]:
    seconds = []
    for _ in range(1 + _RUNS):
        start = perf_counter()
        outcomes = read_words(Chunk("votes", votes.to_dict()), "winner", {}).to_dict()
        board = leaderboard(votes.with_columns(**outcomes, count=pl.lit(1, pl.Int64)), settings)
        seconds.append(perf_counter() - start)
    return board, median(seconds[1:])


def _row(work: str, seconds: float, peer: dict[str, Any], reach: float) -> Row:
    theirs = median(peer["seconds"])
    ratio = theirs / seconds
    work = f"{work}, {VOTES:,} votes x {MODELS}"
    return Row(
        work, f"{seconds:.3f} s", f"arena-rank: {theirs:.2f} s", ratio, f"{reach}x", ratio >= reach
    )


def _exact_row(work: str, votes: pl.DataFrame, peer: dict[str, Any], reach: float) -> Row:
    settings = RatingSettings(arena_exact=True, style_control="style_a" in votes.columns)
    board, seconds = _timed(votes, settings)
    ours, theirs = side_by_side(board, peer)
    require_agreement("arena_exact's scores and bounds", np.abs(ours - theirs).max(), TOLERANCE)
    return _row(f"{work}, arena_exact", seconds, peer, reach)


def rows(data: Path) -> Iterator[Row]:
    votes = simulated_votes(VOTES, MODELS)
    peer = ask_peer(votes, runs=_RUNS)
    yield _exact_row("fit with intervals", votes, peer, 35)
    # The peer's ridge narrows its intervals a little, and 100 rounds pin down only the mean width.
    for work, settings, share, reach in (
        ("fit with intervals", RatingSettings(), 0.02, 35),
        ("100 bootstrap rounds against one fit", RatingSettings(ci="bootstrap"), 0.05, 2),
    ):
        board, seconds = _timed(votes, settings)
        ours, theirs = side_by_side(board, peer)
        require_agreement("scores", np.abs(ours[0] - theirs[0]).max(), TOLERANCE)
        excess = (ours[2] - ours[1]) / (theirs[2] - theirs[1]) - 1
        gap = abs(excess.mean()) if settings.ci == "bootstrap" else np.abs(excess).max()
        require_agreement(f"{settings.ci} widths, as a share,", gap, share)
        yield _row(work, seconds, peer, reach)

    votes = simulated_votes(VOTES, MODELS, style=True)
    gaps = pl.DataFrame(style_gaps(votes, FEATURES), FEATURES, orient="row")
    peer = ask_peer(votes.hstack(gaps), FEATURES, runs=_RUNS)
    yield _exact_row("fit with style control", votes, peer, 20)
    _, seconds = _timed(votes, RatingSettings(style_control=True))
    yield _row("fit with style control", seconds, peer, 20)
