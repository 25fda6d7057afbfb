"""Whether broken targets are untrusted and real ones are not, on the Arena-Hard replay.

python -m benchmarks.trust DATA_FOLDER [broken] [real] [narrow] [blanks]
"""

import re
import sys
import time
from collections.abc import Callable
from contextlib import chdir
from datetime import date
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import polars as pl

import pipelines
from autoeval.boards.families import Families
from autoeval.checks.answers import check_answers
from autoeval.data.conversations import exchange, text_columns
from benchmarks.broken_answers import FURTHER, KNOWN, PADDED, each, part
from benchmarks.shortlist import ANCHOR
from data_schemas import BacktestSettings, PackSettings, RankSettings
from pipelines.reports.tables import bounds_text, doubts_text, table
from pipelines.reports.views import holds

STRONG, WEAK, MIDDLING = "gpt-4o-2024-05-13", "gemma-1.1-2b-it", "qwen2-72b-instruct"


class Replay:
    def __init__(self, data: Path) -> None:
        self.data, self.votes = data, [data / "votes/arena2024-counts.parquet"]
        self.file = str(data / "answers/arena-hard-answers.parquet")
        self.answers = pl.read_parquet(self.file)
        pipelines.train([data / "text/arena2023-battles.parquet"], "judge")

    def pack(self, name: str, incumbents: pl.Expr) -> str:
        if not Path(name).exists():
            self.answers.filter(incumbents).write_parquet("incumbents.parquet")
            settings = PackSettings(
                judge="judge", answers="incumbents.parquet", rating={"anchor": ANCHOR}
            )
            pipelines.pack(self.votes, name, settings)
        return name

    def of(self, model: str, spoil=lambda prompts, answers, random: answers) -> pl.DataFrame:
        own = self.answers.filter(model=model)
        responses = spoil(own["prompt"].to_list(), own["response"].to_list(), Random(0))
        return own.select("prompt", response=pl.Series(responses))

    def rank(self, targets: dict[str, pl.DataFrame], pack: str | None = None) -> dict:
        """By default, among all but the three models whose answers are spoiled."""
        pack = pack or self.pack("pack", ~pl.col("model").is_in([STRONG, WEAK, MIDDLING]))
        files = []
        for number, (name, answers) in enumerate(targets.items()):
            answers.write_parquet(f"{number}.parquet")
            files.append({"model": f"file:{number}.parquet", "name": name})
        ranking = pipelines.rank([pack], RankSettings(targets=files))
        return {row.model: row for row in ranking.models}


def broken(replay: Replay) -> None:
    groups = {"known": (STRONG, KNOWN), "padded": (WEAK, PADDED), "further": (MIDDLING, FURTHER)}
    for title, (model, kinds) in groups.items():
        targets = {name: replay.of(model, spoil) for name, spoil in kinds.items()}
        if kinds is PADDED:
            second = replay.of("gemma-2b-it").rename({"response": "second"})
            pairs = replay.of(model).join(second, on="prompt")
            for name, gap in {"a relative's answer": "\n\n", "on the same line": " "}.items():
                both = pl.concat_str("response", "second", separator=gap)
                targets[name] = pairs.select("prompt", response=both)
        rows = replay.rank({"whole": replay.of(model), **targets})
        gains = {name: rows[name].score - rows["whole"].score for name in ("whole", *targets)}
        cells = [[name, f"{gain:+.0f}", doubts_text(rows[name])] for name, gain in gains.items()]
        print(table([f"{model}, {title}", "gain", "doubts"], cells, left=(0, 2)))
        print(f"Untrusted: {sum(not rows[name].trusted for name in targets)} of {len(targets)}.\n")


def real(replay: Replay) -> None:
    later = {"cutoff": date(2024, 3, 31), "released": str(replay.data / "votes/first-listed.csv")}
    for title, split in {"each held out": {}, "among earlier ones": later}.items():
        settings = BacktestSettings(judge="judge", answers=replay.file, **split)
        models = pipelines.backtest(replay.votes, settings, "backtest").models
        doubted = [f"{one.model} ({doubts_text(one)})" for one in models if not one.trusted]
        print(f"Real models, {title}: {len(doubted)} of {len(models)} untrusted.", *doubted)

    terse = replay.of(
        MIDDLING, lambda _, answers, __: [re.split(r"(?<=[.!?])\s", a)[0] for a in answers]
    )
    refusing = replay.of(MIDDLING, part(0.4, each(lambda *_: "I can't help with that request.")))
    rows = replay.rank({"first sentences": terse, "40% refusals": refusing})
    print("Trusted:", {name: rows[name].trusted for name in ("first sentences", "40% refusals")})

    # The file has 250 prompts, so each is asked twice, under two numbers.
    wide = replay.answers.pivot("model", index="prompt", values="response").fill_null("")
    pairs = [("athene-70b-0725", STRONG), ("yi-large", "gemini-1.5-pro-api-0514")]
    sides = [
        [
            exchange(f"{copy}. {prompt}", answer)
            for copy, pair in enumerate(pairs)
            for prompt, answer in wide.select("prompt", pair[seat]).rows()
        ]
        for seat in (0, 1)
    ]
    battles, started = text_columns(*sides), time.perf_counter()
    check_answers(battles)
    print(f"Checking {battles.height} long answers takes {time.perf_counter() - started:.2f} s.\n")


def narrow(replay: Replay) -> None:
    board = [row.model for row in pipelines.leaderboard(replay.votes).models]
    models = [model for model in board if model in replay.answers["model"]]
    boards = {
        "OpenAI's": [model for model in models if Families().of(model) == "openai"],
        "the strongest": models[:30],
        "the weakest": models[-30:],
    }
    for title, theirs in boards.items():
        others = {f"{model} (new)": model for model in models if model not in theirs}
        pack = replay.pack(title, pl.col("model").is_in(theirs))
        rows = replay.rank({name: replay.of(model) for name, model in others.items()}, pack)
        held = {name for name, model in others.items() if holds(rows[name], rows[model])}
        untrusted = {name for name in others if not rows[name].trusted}
        print(
            f"Among {title} {len(theirs)} models, of {len(others)} others {len(held)} are covered, "
            f"{len(untrusted)} untrusted, and {len(held | untrusted)} either.\n"
        )


def blanks(replay: Replay) -> None:
    whole, seventh = replay.of(MIDDLING), pl.int_range(pl.len()) % 7 == 0
    targets = {"whole": whole, "a seventh left out": whole.filter(~seventh)}
    for name, mark in {"a seventh blank": "", "a seventh failed calls": "$ERROR$"}.items():
        marked = pl.when(seventh).then(pl.lit(mark)).otherwise("response")
        targets[name] = whole.with_columns(response=marked)
    rows = replay.rank(targets)
    cells = [[name, f"{rows[name].score:.0f}", bounds_text(rows[name])] for name in targets]
    print(table([MIDDLING, "score", "95% interval"], cells))


def run_parts(all_parts: list[Callable[[Replay], None]], data: str, *chosen: str) -> None:
    parts = {one.__name__: one for one in all_parts}
    folder = Path(data).resolve()
    with TemporaryDirectory() as scratch, chdir(scratch):
        replay = Replay(folder)
        for name in chosen or parts:
            parts[name](replay)


if __name__ == "__main__":
    run_parts([broken, real, narrow, blanks], *sys.argv[1:])
