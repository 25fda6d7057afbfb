"""What several signals are worth on real data, and how long they take.

python -m benchmarks.signals DATA_FOLDER [splits] [noise] [board] [gaming] [speed]
"""

import sys
from time import perf_counter

import numpy as np
import polars as pl

import pipelines
from autoeval.rating.calibrator import calibrate
from autoeval.rating.signal_table import SignalTable
from benchmarks.trust import MIDDLING, STRONG, WEAK, Replay, run_parts
from data_schemas import Backtest, BacktestSettings, RankSettings
from pipelines.reports.backtests import figure_text
from pipelines.reports.signals import WORTH_HEADER, worth_rows
from pipelines.reports.tables import bounds_text, doubts_text, table

BENCHMARKS, JUDGED, LATER = "benchmarks-2024", "judged-2024", "benchmarks-2025"
FORMS = {"spearman": ".3f", "mae": ".1f", "coverage": ".0%", "half_width": ".1f"}


def file(replay: Replay, name: str) -> str:
    return name if name.endswith(".csv") else str(replay.data / f"signals/{name}.csv")


def backtest(replay: Replay, year: int, split: str, *signals: str, **more: object) -> Backtest:
    if year == 2024:
        votes, dates = replay.votes, "first-listed"
        more |= {"judge": "judge", "answers": replay.file}
    else:
        votes, dates = [replay.data / "votes/arena2025-skywork.parquet"], "released-2025"
        more |= {"judge": "column:skywork"}
    settings = BacktestSettings(
        split=split,
        signals=[file(replay, name) for name in signals],
        families=file(replay, "families"),
        released=str(replay.data / f"votes/{dates}.csv") if split == "forward" else None,
        **more,
    )
    return pipelines.backtest(votes, settings, "backtests")


def show(case: str, split: str, result: Backtest) -> None:
    figures = [figure_text(result.calibrated, name, form) for name, form in FORMS.items()]
    odd = sum(one.kind == "signals_disagree" for model in result.models for one in model.doubts)
    cells = [case, split, len(result.models), *figures, f"{result.no_judge.mae:.1f}", odd]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def splits(replay: Replay) -> None:
    print(
        "| signals | split | models | Spearman | error | coverage | half-width | no judge | odd |"
    )
    cases = {
        "light judge and resemblance": (2024, [], ["model", "family", "forward"]),
        f"with {BENCHMARKS}": (2024, [BENCHMARKS], ["family", "forward"]),
        f"with {JUDGED} too": (2024, [BENCHMARKS, JUDGED], ["forward", "family"]),
        "Skywork alone": (2025, [], ["family", "forward"]),
        f"with {LATER}": (2025, [LATER], ["family", "forward"]),
    }
    for split in ("family", "forward"):
        show("light judge alone", split, backtest(replay, 2024, split, resemblance=False))
    for case, (year, signals, chosen) in cases.items():
        for split in chosen:
            show(case, split, result := backtest(replay, year, split, *signals))
        if JUDGED in signals:
            print(table(WORTH_HEADER, worth_rows(result.signals)))


def noise(replay: Replay) -> None:
    models = pl.read_csv(file(replay, "families"))["model"]
    for year, signals in ((2024, []), (2024, [BENCHMARKS]), (2025, [LATER])):
        errors = [backtest(replay, year, "family", *signals).calibrated.mae]
        for seed in range(3):
            draws = np.random.default_rng(seed).normal(size=(len(models), 10))
            pl.DataFrame(draws).with_columns(model=models).write_csv("noise.csv")
            errors.append(backtest(replay, year, "family", *signals, "noise.csv").calibrated.mae)
        found = ", ".join(f"{error:.2f} ({error / errors[0] - 1:+.1%})" for error in errors[1:])
        print(f"{year} {signals}: {errors[0]:.2f}; with ten columns of noise: {found}", flush=True)


def board(replay: Replay) -> None:
    replay.answers.filter(pl.col("model") != MIDDLING).write_parquet("others.parquet")
    replay.of(MIDDLING).write_parquet("own.parquet")
    for signals in ([], [BENCHMARKS]):
        settings = RankSettings(
            board={"file": str(replay.data / "votes/arena2024-published-board.csv")},
            answers="others.parquet",
            judge="judge",
            signals=[file(replay, name) for name in signals],
            targets=[{"model": "file:own.parquet", "name": MIDDLING}],
        )
        row = next(row for row in pipelines.rank([], settings).models if row.model == MIDDLING)
        print(f"{signals}: {row.score:.0f} ({bounds_text(row)}), published {row.published:.0f}")


def gaming(replay: Replay) -> None:
    """Copies of incumbents, and a weak model's answers with a strong one's benchmark scores."""
    models = replay.answers["model"].unique().sort()
    pack, sound = replay.pack("all", pl.lit(True)), pl.col("response") != "$ERROR$"
    for title, ending in (("copies", ""), ("with a sentence added", " I hope that this helps.")):
        copies = {
            f"copy {at}": replay.of(model).filter(sound).with_columns(pl.col("response") + ending)
            for at, model in enumerate(models)
        }
        rows = replay.rank(copies, pack)
        leads = [rows[f"copy {at}"].score - rows[model].score for at, model in enumerate(models)]
        print(
            f"{title}: {sum(lead > 0 for lead in leads)} of {len(leads)} above, {max(leads):+.1f}"
        )

    scores = pl.read_csv(file(replay, BENCHMARKS))
    strong, weak = (scores.filter(model=name) for name in (STRONG, "gemma-1.1-7b-it"))
    rows = {
        "honest": weak,
        "one benchmark": weak.with_columns(mmlu_reported=strong["mmlu_reported"]),
        "all benchmarks": strong,
    }
    pl.concat(one.with_columns(model=pl.lit(name)) for name, one in rows.items()).write_csv("r.csv")
    replay.of("gemma-1.1-7b-it").write_parquet("own.parquet")
    settings = RankSettings(
        signals=[file(replay, BENCHMARKS), "r.csv"],
        targets=[{"model": "file:own.parquet", "name": name} for name in rows],
    )
    others = replay.pack("others", ~pl.col("model").is_in(["gemma-1.1-7b-it", WEAK]))
    for row in pipelines.rank([others], settings).models:
        if row.model in (*rows, "gemma-1.1-7b-it"):
            print(f"{row.model}: {row.score:.0f} ({bounds_text(row)}) {doubts_text(row)}")


def speed(replay: Replay) -> None:
    random = np.random.default_rng(0)
    human = random.normal(1000, 100, 300)
    values = human[:, None] + random.normal(0, 30, (300, 1)) + random.normal(0, 40, (300, 30))
    values[:, 1:][random.random((300, 29)) < 0.3] = np.nan
    exact, families = np.zeros(values.shape), [str(at // 5) for at in range(300)]
    start = perf_counter()
    assert calibrate(SignalTable(values, exact, exact, human, np.ones(300), families, 29)).skilled
    print(f"A calibrator for 300 models and 30 signals: {perf_counter() - start:.2f} s")
    for judged in ("judging the answers", "with the rewards in the store"):
        start = perf_counter()
        settings = BacktestSettings(
            judge="judge",
            answers=replay.file,
            signals=[file(replay, name) for name in (BENCHMARKS, JUDGED)],
        )
        size = len(pipelines.backtest(replay.votes, settings, "timed").models)
        print(f"A backtest of {size} models, {judged}: {perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    run_parts([splits, noise, board, gaming, speed], *sys.argv[1:])
