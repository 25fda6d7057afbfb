"""Saves a small sample of every stored format in tests/released/VERSION, from simulated votes.

tests/project/test_stored_formats.py uses every release's samples, so they are never made again.
"""

import gzip
import os
import shutil
import sqlite3
from contextlib import chdir, closing, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import polars as pl
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from autoeval import VERSION
from pipelines.cli import main as autoeval
from rm_training.finetune.checkpoints import Checkpoints
from tests.support.loopback_server import completion, serving
from tests.support.text_arenas import answers, battles, points, strengths
from tests.support.tiny_reward_models import SPECIAL, WORDS, tiny_tokenizer

RELEASED = Path(__file__).parents[1] / "tests" / "released"
_WORTH_PACKING = 8000  # bytes: the light model's weights are 2 MB, nearly all zeros
_NOT_READ_AGAIN = "*.lock tensorboard *.html *.md *.png board.csv *head.csv pairs.csv *weights.json"

_FEW = "--min-votes 20 --calibration-samples 20"
# So that a change to nearly any of the light model's features moves a reward.
_PIECES = (
    "good",
    "# A heading",
    "- one **bold** item\n- another, and another!",
    "1. Sorry, I cannot answer that Question. Why? As an AI...",
    "答案是 42。",
    "again again again again again again",
    "```python\ndef add(a, b):\n    return a + b  # TODO\n```",
    "```python\nprint('unclosed'\n```",
)
_NIGHTLY = """\
votes = ["nights"]
samples = 30
min_votes = 20
no_text = true
readers_json = true

[[targets]]
model = "file:answers.csv"
name = "new"
"""
_MAPPING = """\
format_version = 1
skip_bad_rows = true

[columns]
winner = "pick"

[outcomes]
first = "a"

[aliases]
old-m0 = "m0"
"""
_TUNING = """\
backbone = "tiny"
reserve = 0.5

[fine_tune]
max_steps = 8
checkpoint_every = 4
learning_rate = 0.01
precision = "float32"
"""


def _run(line: str, saved_as: str = os.devnull) -> None:
    with Path(saved_as).open("w") as out, redirect_stdout(out):
        try:
            autoeval([*line.split(), "--json"])
        except SystemExit as stop:
            if stop.code:
                raise


def _varied(random, strength) -> str:
    return "\n\n".join(random.choice(_PIECES, random.integers(1, 6)))


def _write_inputs() -> None:
    votes = battles(300, models=strengths(6), tie=-1.0, both_bad=-2.0)
    votes.head(240).write_csv("votes.csv")
    votes.tail(60).write_csv("later-votes.csv")
    answers(votes, 0.5).write_csv("answers.csv")
    few = [answers(votes.head(8), 0.0), answers(votes.head(8), 0.0, _varied)]
    pl.concat(few).write_csv("few-answers.csv")
    battles(80, respond=_varied).write_csv("varied-votes.csv")
    Path("examples.txt").write_text("Question 0-1?\n")
    Path("tuning.toml").write_text(_TUNING)
    Path("nightly.toml").write_text(_NIGHTLY)
    Path("nights").mkdir()
    shutil.copy("votes.csv", "nights")
    Path("mapping.toml").write_text(_MAPPING)
    pl.read_csv("votes.csv", columns=["model_a", "model_b", "winner"]).select(
        pl.col("model_a", "model_b").replace("m0", "old-m0"),
        pick=pl.col("winner").replace("model_a", "first"),
    ).write_csv("mapped-votes.csv")
    _write_published_arena(battles(24, seed=1))  # on prompts that no judge is trained on

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "max_position_embeddings": 64}
    tokens = {"vocab_size": len(SPECIAL + WORDS), "bos_token_id": 2, "eos_token_id": 3}
    torch.manual_seed(0)
    config = AutoConfig.for_model("llama", **sizes, **tokens)
    AutoModelForCausalLM.from_config(config).save_pretrained("tiny")
    tiny_tokenizer("llama").save_pretrained("tiny")


def _write_published_arena(votes: pl.DataFrame) -> None:
    """Enough incumbents for every kind of signal to count, and no votes."""
    known = {f"known-{name}": strength for name, strength in strengths(12).items()}
    pl.concat(
        answers(votes, strength, seed=seed).with_columns(model=pl.lit(name))
        for seed, (name, strength) in enumerate(known.items(), 2)
    ).write_csv("incumbents.csv")
    models = pl.DataFrame({"model": [*known, "new"], "strength": [*known.values(), 0.5]})
    noise = np.random.default_rng(0).normal(size=models.height)
    models.select("model", score=points(pl.col("strength"))).head(-1).write_csv("published.csv")
    models.select("model", exam=60 + 10 * pl.col("strength") + noise).write_csv("signals.csv")
    models.select("model", family=pl.format("f{}", pl.row_index() % 10)).write_csv("families.csv")
    answers(votes, 0.5).with_columns(model=pl.lit("new")).write_csv("new.csv")
    answers(votes, -0.5, seed=0).write_csv("last.csv")


def _interrupt_training() -> None:
    save = Checkpoints.save

    def save_and_stop(self, weights, optimiser, progress):
        save(self, weights, optimiser, progress)
        if progress.step:
            raise InterruptedError

    with patch.object(Checkpoints, "save", save_and_stop), suppress(InterruptedError):
        _run("train votes.csv --config tuning.toml --out interrupted")


def _write_samples() -> None:
    _run("check votes.csv", "check.json")
    _run("leaderboard votes.csv --domain like:examples.txt --embedder tiny", "leaderboard.json")
    _run("train votes.csv --reserve 0.5 --out light")
    _run("train varied-votes.csv --arena code --out varied")
    _run("train votes.csv --config tuning.toml --out tuned")
    shutil.rmtree("tuned/checkpoints")
    _interrupt_training()
    for judge in ("light", "varied", "tuned"):
        _run(f"score few-answers.csv --judge {judge} --out {judge}-rewards")
    _run("inspect --judge tuned --prompt w1 --chosen good --rejected bad --out inspected")
    _run("bench votes.csv --judge length --judge random --samples 10 --out benched")
    _run(f"backtest votes.csv --judge length {_FEW} --out backtested")

    _run(f"pack votes.csv --judge light --samples 30 {_FEW} --out pack --work packed")
    _run("rank pack --target file:answers.csv --out unkept", "pack-ranking.json")
    _run("rank pack --samples 3 --export-prompts prompts.jsonl --out unkept", "prompt-export.json")
    known = "--board published.csv --answers incumbents.csv --families families.csv"
    signals = "--judge light --judge varied --signals signals.csv"
    _run(f"pack {known} {signals} --samples 40 --out signals-pack --work signals-packed")
    _run("rank signals-pack --target file:new.csv --out unkept", "signals-ranking.json")
    shutil.rmtree("unkept")
    _run("compare signals-pack --baseline file:last.csv --target file:new.csv --out compared")
    _run("next votes.csv --ranking pack-ranking.json --battles 100 --out next")
    _run("leaderboard mapped-votes.csv --mapping mapping.toml --title Sample --out site")
    with serving(lambda request: completion("good " * (len(request.prompt) % 5 + 4))) as server:
        targets = f"--target hf:tiny --target api:served --base-url {server.url} --max-tokens 6"
        rank = f"rank votes.csv --judge tuned {targets} --samples 20 {_FEW} --out ranked"
        _run(f"{rank} --dry-run", "dry-run.json")
        _run(rank)
    _run("nightly nightly.toml --date 2025-02-01")


def _trim_stores() -> None:
    for path in Path().glob("*/store.sqlite"):
        if path.parent.name not in ("ranked", "nightly"):
            path.unlink()
    # Refitted heads are large, and their key holds the release, so no other release reads them.
    with closing(sqlite3.connect("nightly/store.sqlite")) as store:
        store.executescript(
            "DELETE FROM results WHERE producer IN "
            """(SELECT id FROM producers WHERE description LIKE '%"autoeval": %'); VACUUM"""
        )


def _keep(source: str, destination: str) -> None:
    content = Path(source).read_bytes()
    for place in (Path.cwd(), Path.home(), RELEASED.parents[1]):
        if f"{place}/".encode() in content:
            raise SystemExit(f"{source} holds a path of this machine, {place}.")
    if len(content) < _WORTH_PACKING:
        Path(destination).write_bytes(content)
    else:
        Path(f"{destination}.gz").write_bytes(gzip.compress(content, mtime=0))


def main() -> None:
    if (folder := RELEASED / VERSION).exists():
        print(f"{VERSION} already has its samples. Raise the version to add a release's.")
        return
    with TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["AUTOEVAL_CACHE"] = "cache"
        _write_inputs()
        _write_samples()
        _trim_stores()
        ignored = shutil.ignore_patterns(*_NOT_READ_AGAIN.split())
        shutil.copytree(".", folder, ignore=ignored, copy_function=_keep)


if __name__ == "__main__":
    main()
