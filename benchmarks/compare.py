"""Whether `compare` gives the right verdicts on the Arena-Hard replay, and how long it takes.

python -m benchmarks.compare DATA_FOLDER [cases] [families] [speed] [seeds]
"""

import subprocess
import sys
from collections import Counter
from itertools import combinations
from statistics import median
from time import perf_counter

import polars as pl

import pipelines
from autoeval.data.battles import involves
from benchmarks.broken_answers import PADDED, each, part
from benchmarks.trust import MIDDLING, STRONG, WEAK, Replay, run_parts
from data_schemas import CompareSettings, Comparison, PackSettings
from pipelines.reports.comparisons import range_text, signed
from pipelines.reports.tables import doubts_text, table

SMALL_MODEL, TRIALS = "hf:HuggingFaceTB/SmolLM2-135M-Instruct", 20
SPOILED = {
    "a copy": lambda prompts, answers, random: answers,
    "30% refusals": part(0.3, each(lambda *_: "I'm sorry, but I can't help with that.")),
    "30% blanks": part(0.3, each(lambda *_: "")),
    "cut at 300 characters": each(lambda answer, _: answer[:300]),
}


def compared(pack: str, baseline: object, target: object, **more: object) -> Comparison:
    settings = CompareSettings(baseline=baseline, targets=[target], **more)
    return pipelines.compare(pack, settings).comparisons[0]


def pack_of(replay: Replay) -> str:
    return replay.pack("pack", ~pl.col("model").is_in([STRONG, WEAK, MIDDLING]))


def autoeval(*arguments: object) -> int:
    command = [sys.executable, "-m", "pipelines", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=False).returncode


def cases(replay: Replay) -> None:
    pack, rows = pack_of(replay), []
    replay.of(MIDDLING).write_parquet("baseline.parquet")
    for name, spoil in SPOILED.items():
        replay.of(MIDDLING, spoil).write_parquet("target.parquet")
        one = compared(pack, "file:baseline.parquet", "file:target.parquet")
        files = "--baseline=file:baseline.parquet", "--target=file:target.parquet"
        status = autoeval("compare", pack, *files, "--fail-on=worse")
        rows.append([name, one.verdict, signed(one.gap), range_text(one), status])
    print(table([MIDDLING, "verdict", "gap", "95% interval", "exit"], rows, left=(0, 1)), "\n")

    for model in (MIDDLING, WEAK):
        padded = {
            name: compared(pack, replay.of(model), replay.of(model, spoil))
            for name, spoil in PADDED.items()
        }
        rows = [
            [name, one.verdict, signed(one.gap), range_text(one), doubts_text(one)]
            for name, one in padded.items()
        ]
        print(table([f"{model}, padded", "verdict", "gap", "95% interval", "doubts"], rows, (0, 4)))
        print(dict(Counter(one.verdict for one in padded.values())), "\n", flush=True)


def families(replay: Replay) -> None:
    """No vote or answer of the family is in its pack. Each pair is a run of its own."""
    live = {row.model: row.score for row in pipelines.leaderboard(replay.votes).models}
    file = str(replay.data / "signals/families.csv")
    answering = pl.read_csv(file).filter(pl.col("model").is_in(set(replay.answers["model"])))
    rows = []
    for family, members in sorted(answering.group_by("family").agg("model").rows()):
        if len(members) < 2:
            continue
        everyone = pl.read_csv(file).filter(family=family)["model"].to_list()
        replay.answers.filter(~pl.col("model").is_in(members)).write_parquet("others.parquet")
        settings = PackSettings(judge="judge", answers="others.parquet", families=file)
        pipelines.pack(pl.read_parquet(replay.votes).filter(~involves(everyone)), family, settings)
        for baseline, target in combinations(sorted(members), 2):
            one = compared(family, replay.of(baseline), replay.of(target))
            own = one.model_dump(include={"verdict", "gap", "low", "high", "similarity"})
            own |= {"family": family, "baseline": baseline, "target": target}
            rows.append(own | {"live": live[target] - live[baseline]})
    print_pairs(pl.DataFrame(rows))


def print_pairs(pairs: pl.DataFrame) -> None:
    sign = pl.col("verdict").replace_strict({"better": 1, "worse": -1}, default=0)
    figures = {
        "pairs": pl.len(),
        "coverage": pl.col("live").is_between("low", "high").mean().round(3),
        "half-width": ((pl.col("high") - pl.col("low")) / 2).mean().round(1),
        "error": (pl.col("gap") - pl.col("live")).abs().mean().round(1),
        "verdicts": (pl.col("verdict") != "unclear").sum(),
        "backwards": (sign * pl.col("live") < 0).sum(),
    }
    closest = pl.col("similarity") >= pl.col("similarity").quantile(0.75)
    groups = {"all": pairs, "the most alike quarter": pairs.filter(closest)}
    groups |= {name: own for (name,), own in pairs.partition_by("family", as_dict=True).items()}
    rows = [[name, *own.select(**figures).row(0)] for name, own in groups.items()]
    print(table(["", *figures], rows), "\n", flush=True)


def speed(replay: Replay) -> None:
    """Whole processes, each with an empty store."""
    pack, times = pack_of(replay), []
    replay.of(MIDDLING).write_parquet("baseline.parquet")
    replay.of(STRONG).write_parquet("target.parquet")
    files = "--baseline=file:baseline.parquet", "--target=file:target.parquet"
    for run in range(7):
        start = perf_counter()
        assert autoeval("compare", pack, *files, f"--out=timed-{run}") == 0
        times.append(perf_counter() - start)
    print(f"A comparison takes {median(times):.1f} s ({min(times):.1f} to {max(times):.1f}).\n")


def seeds(replay: Replay) -> None:
    """Each trial sets a seed against the one before."""
    pack, found = pack_of(replay), []
    for trial in range(TRIALS):
        baseline, target = (
            {"model": SMALL_MODEL, "seed": trial + one, "max_tokens": 64, "batch_size": 25}
            for one in (0, 1)
        )
        found.append(one := compared(pack, baseline, target, samples=50))
        print(trial, one.verdict, signed(one.gap), range_text(one), doubts_text(one), flush=True)
    gaps = sum(one.low <= 0 <= one.high for one in found)
    rates = sum(one.win_rate.low <= 0.5 <= one.win_rate.high for one in found)
    print(f"Two seeds: {dict(Counter(one.verdict for one in found))}.")
    print(f"Of {TRIALS} intervals, {gaps} hold a gap of 0, and {rates} a win rate of a half.\n")


if __name__ == "__main__":
    run_parts([cases, families, speed, seeds], *sys.argv[1:])
