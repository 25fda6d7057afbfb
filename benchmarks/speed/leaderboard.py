"""`autoeval leaderboard` on a large Parquet file, against a bare polars group-by. Whole processes.

The file is like an arena's: it also has times, languages, visits and text. The peer is polars at
its quickest, a lazy scan of the three columns. A second file adds `prompt_id`, whose clusters are
work that the peer does not do, so that row has a looser reach. Then come votes with responses,
which are searched as they stream by: ten times the text must not take twice the memory. The last
row has the most models that a file may name, and release 0.1.0 as its peer.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.special import expit

from autoeval.data.readers.limits import MOST_MODELS
from autoeval.rating import POINTS_PER_LOGIT
from benchmarks.speed import Row, require_agreement
from benchmarks.speed.commands import RELEASE, ROOT, Cost, run_command, run_python, typical
from benchmarks.speed.rating import TOLERANCE, simulated_votes

VOTES, MODELS = 10_000_000, 400
_CROWDED_VOTES = 1_000_000
_RUNS = 3
_KINDS = ("model_a", "model_b", "winner")
_BARE = f"import sys, polars; polars.scan_parquet(sys.argv[1]).group_by{_KINDS}.len().collect()"


def _arena() -> pl.DataFrame:
    random, row = np.random.default_rng(1), pl.int_range(pl.len())
    languages = pl.Series(["English", "Chinese", "Russian", "German"])
    return simulated_votes(VOTES, MODELS).with_columns(
        tstamp=1.7e9 + row * 3.1,
        language=languages.gather(random.integers(len(languages), size=VOTES)),
        evaluation_session_id=(row // 2).hash().cast(pl.String),
        prompt=pl.format("Tell me about the number {}, in some detail.", row),
    )


def _board(path: Path, tree: Path = ROOT) -> tuple[Cost, pl.DataFrame]:
    cost, output = run_command("leaderboard", path, "--json", tree=tree)
    rows = pl.DataFrame(json.loads(output)["models"], infer_schema_length=None)
    return cost, rows.select("model", "score", "low", "high", "votes").sort("model")


def _check(board: pl.DataFrame, path: Path) -> None:
    """At the true scores, each model's expected wins are those that the group-by counted."""
    scores = dict(board.select("model", "score").iter_rows())
    kinds = pl.scan_parquet(path).group_by(_KINDS).len().collect()
    a, b = (kinds[seat].replace_strict(scores).to_numpy() for seat in _KINDS[:2])
    p, count = expit((a - b) / POINTS_PER_LOGIT), kinds["len"].cast(pl.Int64).to_numpy()
    won = kinds["winner"].replace_strict({"model_a": 1.0, "model_b": 0.0}, default=0.5).to_numpy()
    sides = [
        {"model": kinds[seat], "excess": sign * count * (won - p), "slope": count * p * (1 - p)}
        for seat, sign in (("model_a", 1), ("model_b", -1))
    ]
    totals = pl.concat(pl.DataFrame(side | {"counted": count}) for side in sides)
    totals = totals.group_by("model").sum().join(board, "model")
    require_agreement("vote counts", (totals["counted"] - totals["votes"]).abs().max(), 0)
    points = POINTS_PER_LOGIT * totals["excess"] / totals["slope"]
    require_agreement("scores", points.abs().max(), TOLERANCE)


def rows(data: Path) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "votes.parquet"
        yield from _without_responses(path)
        yield _with_responses(pl.read_parquet(data / "text/arena2023-battles.parquet"), path)
        yield _many_models(path)


def _without_responses(path: Path) -> Iterator[Row]:
    votes = _arena()
    for prompt_ids, most, gigabytes in ((False, 3, 1.5), (True, 6, 2)):
        if prompt_ids:  # two votes in five share their prompt with another
            prompts = pl.Series(np.random.default_rng(2).integers(2 * VOTES, size=VOTES))
            votes = votes.with_columns(prompt_id=prompts.hash().cast(pl.String))
        votes.write_parquet(path)
        ours, theirs = [], []
        for _ in range(_RUNS):
            theirs.append(run_python("-c", _BARE, path)[0])
            cost, board = _board(path)
            ours.append(cost)
        _check(board, path)
        cost, bare = typical(ours), typical(theirs)
        ratio = cost.seconds / bare.seconds
        yield Row(
            f"autoeval leaderboard, {VOTES:,} votes x {MODELS}{', with prompt_id' * prompt_ids}",
            str(cost),
            f"polars group-by: {bare}",
            ratio,
            f"under {most}x and {gigabytes} GB",
            ratio < most and cost.gigabytes < gigabytes,
        )


def _with_responses(battles: pl.DataFrame, path: Path) -> Row:
    def cost(copies: int) -> Cost:
        texts = pl.col("prompt", "response_a", "response_b")
        votes = pl.concat(battles.lazy().with_columns(texts + f" {copy}") for copy in range(copies))
        votes = votes.with_columns(voter=pl.col("prompt").hash() % 5000)
        votes.sink_parquet(path, row_group_size=10_000)
        return _board(path)[0]

    small, large = cost(3), cost(30)
    growth = large.gigabytes / small.gigabytes
    return Row(
        f"autoeval leaderboard, {30 * battles.height:,} votes with responses",
        str(large),
        f"a tenth of them: {small}",
        growth,
        "under 2x the memory",
        growth < 2,
    )


def _many_models(path: Path) -> Row:
    simulated_votes(_CROWDED_VOTES, MOST_MODELS).write_parquet(path)
    (released, expected), (cost, board) = _board(path, RELEASE), _board(path)
    ours, theirs = (one.drop("model").to_numpy() for one in (board, expected))
    require_agreement("scores, bounds and votes", np.abs(ours - theirs).max(), TOLERANCE)
    ratio = released.seconds / cost.seconds
    return Row(
        f"autoeval leaderboard, {_CROWDED_VOTES:,} votes x {MOST_MODELS:,}",
        str(cost),
        f"release 0.1.0: {released}",
        ratio,
        "5x, and under 1 GB",
        ratio >= 5 and cost.gigabytes < 1,
    )
