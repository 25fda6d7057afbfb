"""The default `rank` from nothing, a second target, and the next night, beside release 0.1.0.

The battles pair Arena-Hard's long answers, with as few answers used twice as there can be, and
their votes are drawn from the models' scores of 2024. Two models are kept out, as the targets.
"""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.special import expit

import pipelines
from autoeval.rating import POINTS_PER_LOGIT
from benchmarks.speed import ROOT, Row, require_agreement
from benchmarks.speed.commands import RELEASE, Cost, run_command, run_python

BATTLES, NEW_SHARE = 8000, 0.05
MORE_BATTLES = 13_500  # in which most answers stand twice
TARGETS = "qwen2-72b-instruct", "gemma-1.1-7b-it"
TOLERANCE = 0.1  # points

_NIGHT = f"""
votes = ["votes"]
min_votes = 100
[[targets]]
model = "file:{TARGETS[0]}.parquet"
name = "{TARGETS[0]}"
"""


def write_inputs(data: Path, folder: Path, size: int) -> None:
    answers = pl.read_parquet(data / "answers/arena-hard-answers.parquet")
    answers = answers.filter(pl.col("response") != "$ERROR$")
    for name in TARGETS:
        answers.filter(model=name).drop("prompt_id").write_parquet(folder / f"{name}.parquet")
    answers = answers.filter(~pl.col("model").is_in(TARGETS))
    battles = pl.concat(_paired(answers, seed) for seed in range(2))
    battles = battles.head(round(size * (1 + NEW_SHARE)))
    board = pipelines.leaderboard([data / "votes/arena2024-counts.parquet"])
    scores = {row.model: row.score for row in board.models}
    a, b = (battles[f"model_{seat}"].replace_strict(scores).to_numpy() for seat in "ab")
    tie, luck = np.random.default_rng(0).random((2, battles.height))
    decided = np.where(luck < expit((a - b) / POINTS_PER_LOGIT), "model_a", "model_b")
    battles = battles.with_columns(winner=np.where(tie < 0.3, "tie", decided))
    (folder / "votes").mkdir()
    battles.head(size).write_parquet(folder / "votes/first.parquet")
    battles.slice(size).write_parquet(folder / "later.parquet")
    (folder / "nightly.toml").write_text(_NIGHT)


def _paired(answers: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Each answer once at most."""
    place = pl.int_range(pl.len()).over("prompt")
    drawn = answers.sample(fraction=1, shuffle=True, seed=seed).drop("prompt_id")
    drawn = drawn.with_columns(pair=place // 2, seat=place % 2)
    a, b = (drawn.filter(seat=seat).drop("seat") for seat in (0, 1))
    pairs = a.join(b, ["prompt", "pair"], suffix="_b", maintain_order="left").drop("pair")
    return pairs.rename({"model": "model_a", "response": "response_a"})


def _runs(data: Path, tree: Path, size: int) -> Iterator[tuple[Cost, list[float]]]:
    """Two targets and two nights. The score checks the judge, and the correlation its refits."""
    with TemporaryDirectory() as scratch:
        write_inputs(data, folder := Path(scratch), size)

        def run(*command: str) -> tuple[Cost, list[float]]:
            cost, output = run_command(*command, "--json", tree=tree, folder=folder)
            result = json.loads(output)
            [row] = (row for row in result["models"] if row["model"] in TARGETS)
            return cost, [row["arena"]["score"], result["targets"][0]["calibration"]["correlation"]]

        for name in TARGETS:
            yield run("rank", "votes", "--target", f"file:{name}.parquet", "--min-votes", "100")
        yield run("nightly", "nightly.toml")
        (folder / "later.parquet").rename(folder / "votes/later.parquet")
        yield run("nightly", "nightly.toml")


def _side_by_side(data: Path, size: int, runs: int) -> Iterator[tuple[Cost, ...]]:
    (ours, scores), (theirs, released) = (
        zip(*islice(_runs(data, tree, size), runs), strict=True) for tree in (ROOT, RELEASE)
    )
    points, correlations = np.abs(np.subtract(scores, released)).T
    require_agreement("the recipe's scores", points.max(), TOLERANCE)
    # On the second night the release's refits learn some of the new votes, and ours do not.
    require_agreement("the calibrations' correlations", correlations[:3].max(), 1e-4)
    return zip(ours, theirs, strict=True)


def _cold(work: str, ours: Cost, theirs: Cost) -> Row:
    ratio = theirs.seconds / ours.seconds
    return Row(work, str(ours), f"0.1.0: {theirs}", ratio, "5x", ratio >= 5)


def _warm(work: str, warm: tuple[Cost, ...], cold: tuple[Cost, ...]) -> Iterator[Row]:
    for whose, whole in zip(("its own", "0.1.0's"), cold, strict=True):
        share, costs = warm[0].seconds / whole.seconds, (str(warm[0]), f"0.1.0: {warm[1]}")
        yield Row(f"{work}, against {whose} cold run", *costs, share, "under 0.1", share < 0.1)


def rows(data: Path) -> Iterator[Row]:
    for tree in (ROOT, RELEASE):  # writes their bytecode
        run_python("-c", "import pipelines; pipelines.rank, pipelines.nightly", tree=tree)
    first, second, night, next_night = _side_by_side(data, BATTLES, 4)
    yield _cold(f"default rank, cold, {BATTLES:,} battles", *first)
    yield from _warm("a second target", second, first)
    yield _cold("nightly, cold", *night)
    yield from _warm(f"a night with {NEW_SHARE:.0%} new votes", next_night, night)
    [first] = _side_by_side(data, MORE_BATTLES, 1)
    yield _cold(f"default rank, cold, {MORE_BATTLES:,} battles", *first)
