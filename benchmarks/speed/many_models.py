"""`rank` among 2,000 models and `backtest` of 200, beside release 0.1.0, on simulated arenas."""

import json
from collections.abc import Iterator
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.speed import ROOT, Row, require_agreement
from benchmarks.speed.commands import RELEASE, Cost, run_command

AIM = 5
RANKED, RANKED_BATTLES = 2000, 100_000
TESTED, TESTED_VOTES = 200, 135_000  # as many as in Arena's 2025 release
_FAMILY, _TIES, _WORDS = 5, 0.25, 20  # models in one; share of the votes; in a typical answer
_EVERY_MODEL = ("--min-votes", 30)  # the two versions' defaults choose different incumbents
# In points. The release took relatives for strangers, which moves a calibrated score a little, and
# did not widen an interval outward near the ends of the board.
_SAME, _CENTRES, _BOUNDS, _OUTER_BOUNDS = 1e-3, 0.5, 2.0, 40.0


def simulated_votes(models: int, size: int) -> pl.DataFrame:
    """Some models are shown far more often than others. A judge errs alike about relatives."""
    random = np.random.default_rng(0)
    family = random.integers(models // _FAMILY, size=models)
    names = np.array([f"{_word(own + 26**2)}-{at}" for at, own in enumerate(family)])
    strength, error = (
        spread * (random.normal(size=models)[family] + random.normal(size=models))
        for spread in (0.4, 0.15)
    )
    shown = random.lognormal(sigma=0.5, size=models)
    a, b = random.choice(models, (2, size), p=shown / shown.sum())
    b = np.where(a == b, (b + 1) % models, b)
    quality_a, quality_b = (strength[seat] + random.gumbel(size=size) for seat in (a, b))
    tie = np.abs(gap := quality_a - quality_b) < 2 * np.arctanh(_TIES)
    return pl.DataFrame(
        {
            "model_a": names[a],
            "model_b": names[b],
            "winner": np.where(tie, "tie", np.where(gap > 0, "model_a", "model_b")),
            "judged_a": quality_a + error[a] + random.normal(size=size),
            "judged_b": quality_b + error[b] + random.normal(size=size),
        }
    )


def texts(lengths: np.ndarray, seed: int) -> pl.Series:
    """Of so many words, whose frequencies follow Zipf's law."""
    words = pl.Series([_word(at) for at in range(20_000)])
    drawn = np.random.default_rng(seed).zipf(1.2, lengths.sum()) % len(words)
    table = pl.DataFrame({"row": np.repeat(np.arange(len(lengths)), lengths), "word": words[drawn]})
    return table.group_by("row", maintain_order=True).agg(pl.col("word").str.join(" ") + ".")[
        "word"
    ]


def answers(judged: np.ndarray, seed: int) -> pl.Series:
    """The better that the judge `length` finds one, the longer it is."""
    return texts(np.maximum(1, _WORDS + 3 * judged).astype(int), seed)


def _word(number: int) -> str:
    return (_word(number // 26) if number >= 26 else "") + ascii_lowercase[number % 26]


def write_battles(folder: Path, models: int = RANKED, size: int = RANKED_BATTLES) -> None:
    """With short texts, each on a prompt of its own, and a new model's answers to those."""
    votes, prompts = simulated_votes(models, size), texts(np.full(size, 12), 1)
    votes.drop("judged_a", "judged_b").with_columns(
        prompt=prompts,
        response_a=answers(votes["judged_a"].to_numpy(), 2),
        response_b=answers(votes["judged_b"].to_numpy(), 3),
    ).write_parquet(folder / "battles.parquet")
    own = answers(votes["judged_a"].shuffle(0).to_numpy() + 0.3, 4)
    pl.DataFrame({"prompt": prompts, "response": own}).write_parquet(folder / "new.parquet")


def write_verdicts(folder: Path, models: int = TESTED, size: int = TESTED_VOTES) -> None:
    votes = simulated_votes(models, size)
    verdicts = expit((votes["judged_a"] - votes["judged_b"]).to_numpy())
    votes = votes.drop("judged_a", "judged_b").with_columns(judge=verdicts)
    votes.write_parquet(folder / "votes.parquet")


def _both(folder: Path, result: str, *arguments: object) -> tuple[list[Cost], pl.DataFrame]:
    """This tree's cost and the release's, and their models, the release's columns with a '."""
    costs, tables = [], []
    for out, tree in {"ours": ROOT, "theirs": RELEASE}.items():
        command = (*arguments, *_EVERY_MODEL, "--out", out)
        costs.append(run_command(*command, tree=tree, folder=folder)[0])
        tables.append(
            pl.json_normalize(
                json.loads((folder / out / result).read_bytes())["models"], infer_schema_length=None
            )
        )
    require_agreement("the numbers of models", abs(tables[0].height - tables[1].height), 0)
    return costs, tables[0].join(tables[1], "model", suffix="'")


def _compare(what: str, models: pl.DataFrame, columns: str, tolerance: float) -> None:
    gaps = (models[name] - models[f"{name}'"] for name in columns.split())
    require_agreement(what, float(np.abs(pl.concat(gaps).to_numpy()).max()), tolerance)


def _compare_placed(models: pl.DataFrame) -> None:
    _compare("the recipe's intervals", models, "arena.score arena.low arena.high", _SAME)
    _compare("calibrated scores", models, "score", _CENTRES)
    score = pl.col("score")
    middle = models.filter(score.is_between(score.quantile(0.25), score.quantile(0.75)))
    _compare("their bounds in the middle half", middle, "low high", _BOUNDS)
    _compare("all their bounds", models, "low high", _OUTER_BOUNDS)


def _row(work: str, ours: Cost, theirs: Cost) -> Row:
    ratio = theirs.seconds / ours.seconds
    return Row(work, str(ours), f"release 0.1.0: {theirs}", ratio, f"{AIM}x", ratio >= AIM)


def rows(data: Path) -> Iterator[Row]:
    with TemporaryDirectory() as name:
        write_battles(folder := Path(name))
        options = ("--judge", "length", "--target", "file:new.parquet")
        costs, models = _both(folder, "ranking.json", "rank", "battles.parquet", *options)
        _compare("incumbents' intervals", models.filter(source="human"), "score low high", _SAME)
        _compare_placed(models.filter(source="autoeval"))
        yield _row(f"rank among {RANKED:,} models, {RANKED_BATTLES:,} short battles", *costs)
    with TemporaryDirectory() as name:
        write_verdicts(folder := Path(name))
        options = ("--judge", "column:judge")
        costs, models = _both(folder, "backtest.json", "backtest", "votes.parquet", *options)
        _compare_placed(models)
        yield _row(f"backtest of {TESTED} models, {TESTED_VOTES:,} recorded verdicts", *costs)
