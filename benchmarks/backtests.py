"""The backtests on real votes that docs/results.md reports.

python -m benchmarks.backtests DATA_FOLDER [recorded] [seeds] [light] [replay]
"""

import sys
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import pipelines
from data_schemas.backtest import Agreement, Backtest, BacktestSettings

BATTLES = "text/arena2023-battles.parquet"
RECORDED = {"skywork": "votes/arena2025-skywork.parquet", "gpt4": "votes/arena2023-gpt4.parquet"}
SEEDS = range(10)

HEADER = ["case", "estimate", "Spearman", "error", "coverage", "top quarter", "half-width", "score"]


def backtest(votes: Path, **settings: object) -> Backtest:
    return pipelines.backtest([votes], BacktestSettings(**settings))


def row(case: str, estimate: str, *found: Agreement) -> list[str]:
    """The mean of the figures; a single run also shows their 95% bounds."""

    def cell(name: str, form: str) -> str:
        values = [getattr(agreement, name) for agreement in found]
        if None in values or (name, estimate) == ("spearman", "no judge"):
            return "-"
        bounds = found[0].uncertainty.get(name) if len(found) == 1 else None
        spread = f" ({bounds[0]:{form}} to {bounds[1]:{form}})" if bounds else ""
        return f"{np.mean(values):{form}}{spread}"

    forms = {"spearman": ".3f", "mae": ".1f", "coverage": ".0%", "top_coverage": ".0%"}
    forms |= {"half_width": ".1f", "interval_score": ".0f"}
    return [case, estimate, *(cell(name, form) for name, form in forms.items())]


def rows(case: str, result: Backtest) -> Iterator[list[str]]:
    yield row(f"{case}, {len(result.models)} models", "calibrated", result.calibrated)
    others = {"recipe": result.arena, "no judge": result.no_judge, "length judge": result.length}
    yield from (row("", name, found) for name, found in others.items() if found)
    if result.fused:
        alone = f"with 100 human votes (alone: {result.fused.human_only_mae:.1f})"
        yield row("", alone, result.fused)


def recorded(data: Path) -> Iterator[list[str]]:
    for column, file in RECORDED.items():
        yield from rows(column, backtest(data / file, judge=f"column:{column}", human_votes=100))


def seeds(data: Path) -> Iterator[list[str]]:
    for column, file in RECORDED.items():
        for name, size in (("samples", 100), ("samples", 500), ("human_votes", 100)):
            runs = [
                backtest(data / file, judge=f"column:{column}", seed=seed, **{name: size})
                for seed in SEEDS
            ]
            label = f"{size} {name.replace('_', ' ')}"
            yield row(f"{column}, ten seeds", label, *(run.fused or run.calibrated for run in runs))


def light(data: Path) -> Iterator[list[str]]:
    yield from rows("light", backtest(data / BATTLES))


def replay(data: Path) -> Iterator[list[str]]:
    votes, answers = (
        data / "votes/arena2024-counts.parquet",
        data / "answers/arena-hard-answers.parquet",
    )
    split = {"cutoff": date(2024, 3, 31), "released": str(data / "votes/first-listed.csv")}
    with TemporaryDirectory() as judge:
        pipelines.train([data / BATTLES], judge)
        for case, more in (("replay", {}), ("replay after 2024-03-31", split)):
            found = backtest(votes, judge=judge, answers=str(answers), resemblance=False, **more)
            yield from rows(case, found)


def main(data: str, *chosen: str) -> None:
    parts = {part.__name__: part for part in (recorded, seeds, light, replay)}
    for cells in (HEADER, ["---"] * len(HEADER)):
        print("|", " | ".join(cells), "|")
    for name in chosen or parts:
        for cells in parts[name](Path(data)):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
