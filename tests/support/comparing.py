"""Fixtures and helpers for tests that run `compare`, on an arena where longer prose is better."""

from random import Random

import polars as pl
import pytest

import pipelines
from data_schemas import CompareSettings, PackSettings
from tests.support.command_line import command
from tests.support.prose import essays, prose_votes
from tests.support.text_arenas import saved

PROMPTS, ANSWERS = essays()
REFUSAL = "I'm sorry, but I can't help with that."


def answering(responses, **columns):
    return pl.DataFrame({"prompt": PROMPTS, "response": responses, **columns})


BASE = answering(ANSWERS)


def writing(sentences, seed=1):
    return answering(essays(seed=seed, sentences=sentences)[1])


def spoiled(spoil):
    return answering(spoil(PROMPTS, ANSWERS, Random(0)))


def with_first(count, responses):
    """The baseline's answers, but for that many."""
    new = [responses] * count if isinstance(responses, str) else list(responses)[:count]
    return answering([*new, *ANSWERS[count:]])


def as_baseline(chats):
    return [ANSWERS[PROMPTS.index(chat[-1]["content"])] for chat in chats]


def width(one):
    return one.high - one.low


@pytest.fixture(scope="session")
def prose_pack(tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("prose"), {"judge": "length", "min_votes": 100}
    votes = prose_votes().with_columns(
        category=pl.when(pl.col("prompt").is_in(PROMPTS[:40]))
        .then(pl.lit("law"))
        .otherwise(pl.lit("art"))
    )
    pipelines.pack([votes], folder / "pack", PackSettings(**settings), folder / "work")
    return folder / "pack"


@pytest.fixture
def compared(prose_pack, tmp_path):
    """The one comparison of a target, in Python."""

    def compared(target, baseline=BASE, source=prose_pack, **settings):
        asked = CompareSettings(baseline=baseline, targets=[target], **settings)
        (one,) = pipelines.compare(source, asked, tmp_path / "run").comparisons
        return one

    return compared


@pytest.fixture
def compare(prose_pack, tmp_path, capsys):
    """The command, with each table saved as the file of that name."""

    def compare(*options, baseline=BASE, source=prose_pack, **targets):
        if baseline is not None:
            options += (f"--baseline=file:{saved(baseline, tmp_path / 'base.parquet')}",)
        files = (saved(table, tmp_path / f"{name}.parquet") for name, table in targets.items())
        options += tuple(f"--target=file:{file}" for file in files)
        return command(capsys, "compare", source, "--out", tmp_path / "run", *options)

    return compare
