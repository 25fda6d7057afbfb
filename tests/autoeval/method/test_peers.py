import zlib

import polars as pl

from autoeval.data.conversations import message, text_columns
from autoeval.method import peers
from autoeval.method.peers import Peers
from autoeval.runtime.store import Store

ANSWERS = ["The cat, the CAT and 12 extraordinarily long words", "", "猫が好き ΟΔΟΣ", "go " * 300]


def pool(answers):
    sides = (
        [(message("user", f"Question {at}"), message("assistant", text)) for at, text in texts]
        for texts in (enumerate(answers), enumerate(answers[::-1]))
    )
    return pl.DataFrame(text_columns(*sides)).with_columns(model_a=pl.lit("a"), model_b=pl.lit("b"))


def sketched(battles, store):
    return Peers.of(battles, battles["prompt_key"], store).answers


def test_sketches_are_those_that_stored_packs_hold():
    with Store() as store:
        assert (
            zlib.crc32(sketched(pool(ANSWERS), store)["sketch"].to_numpy().tobytes()) == 3281542137
        )


def test_a_later_run_reads_only_the_new_answers(monkeypatch):
    first, later, read = pool(ANSWERS), pool([*ANSWERS[:-1], "New words"]), []
    with Store() as fresh, Store() as used:
        expected, words = sketched(later, fresh), peers._words
        sketched(first, used)
        monkeypatch.setattr(peers, "_words", lambda some: read.append(len(some)) or words(some))
        assert sketched(later, used).equals(expected)
    assert read == [2]
