import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import autoeval.rank
import pipelines
from autoeval.data import spool
from autoeval.data.conversations import exchange, from_series, to_series
from autoeval.data.readers import layouts
from autoeval.data.spool import Spool, response_lengths, with_text
from autoeval.errors import RunError
from autoeval.runtime.files import read_table
from data_schemas.bench import BenchSettings
from data_schemas.messages import Message, Part
from data_schemas.tables import CONVERSATION
from tests.support.text_arenas import battles, by_words

ODD = [
    exchange('A "quote", \\n,\n\0 and \u2028', "你好 😀"),
    exchange("null", ""),
    (Message("user", (Part("image", "0:a.png"), Part("tests", "[]"))), Message("assistant", ())),
]


def test_any_rows_come_back_as_they_were():
    table = pl.DataFrame({"conversation_a": to_series(ODD).extend_constant(None, 1)})
    one, other = Spool(), Spool()
    kept = pl.concat([one.keep(table), other.keep(table.reverse()), one.keep(table)])
    whole = pl.concat([table, table.reverse(), table])
    for rows in ([11, 0, 5, 0, 6, 7, 9], [3], slice(0)):
        assert with_text(kept[rows]).equals(whole[rows])
    assert from_series(kept["conversation_a"].head(3)) == ODD
    assert response_lengths(kept["conversation_a"]).to_list()[:4] == [4, 0, 0, None]


def test_a_full_disk_is_explained(monkeypatch):
    monkeypatch.setattr(spool, "TemporaryFile", partial(Path("/dev/full").open, "r+b"))
    with pytest.raises(RunError, match=r"No space left.*TMPDIR"):
        Spool().keep(pl.DataFrame({"conversation": to_series(ODD)}))


def test_threads_read_their_own_rows():
    holder = Spool()
    kept = holder.keep(pl.DataFrame({"conversation": to_series(ODD * 300)}))["conversation"]
    with ThreadPoolExecutor(4) as threads:
        assert all(found == ODD * 300 for found in threads.map(from_series, [kept] * 8))


def test_long_texts_come_in_shorter_slices(monkeypatch):
    monkeypatch.setattr(spool, "_SLICE_BYTES", 10_000)
    holder = Spool()
    for length, heights in ((10, [25]), (1000, [9, 9, 7])):
        table = pl.DataFrame({"conversation": to_series([exchange("?", "a" * length)] * 25)})
        assert [rows.height for rows in spool.slices(holder.keep(table))] == heights


def tables_of_text():
    tables = (one for one in gc.get_objects() if type(one) is pl.DataFrame)
    return {id(table): table for table in tables if CONVERSATION in table.dtypes}


@pytest.mark.parametrize("work", ["score", "votes", "benchmark"])
def test_score_and_bench_hold_no_text_and_save_all_of_it(tmp_path, monkeypatch, work):
    monkeypatch.setattr(spool, "SLICE_ROWS", 7)
    votes = battles(60).filter(pl.col("winner").is_in(["model_a", "model_b"]))
    before, held = tables_of_text(), []

    def lengths(chats):
        if not held:
            held.append(tables_of_text().keys() - before.keys())
        return [len(chat[-1]["content"]) for chat in chats]

    if work == "score":
        pipelines.score(votes.select("prompt", response="response_a"), lengths, tmp_path)
        saved = read_table(tmp_path / "rewards.parquet")
        saved = saved.rename({"response": "response_a", "reward": "reward_a"})
    else:
        pairs = votes.select("prompt", chosen="response_a", rejected="response_b")
        settings = BenchSettings(judges=[lengths])
        pipelines.bench(votes if work == "votes" else pairs, settings, tmp_path)
        saved = read_table(tmp_path / "bench-scores.parquet")
    assert held == [set()]
    expected = votes.select("prompt", "response_a", reward_a=pl.col("response_a").str.len_chars())
    assert saved.select(expected.columns).rows() == expected.rows()


@pytest.mark.parametrize("judge", [(), ("--judge", "length")], ids=["default", "named"])
def test_rank_never_holds_all_the_text(rank, recorded, monkeypatch, judge):
    votes, chunk = battles(600), 100
    monkeypatch.setattr(layouts, "CHUNK_ROWS", chunk)
    for module in ("autoeval.data.spool", "autoeval.method.sample", "pipelines.run.inputs"):
        monkeypatch.setattr(f"{module}.SLICE_ROWS", chunk)
    read, held, loaded, keep = [], [], spool.loaded, Spool.keep

    def watched(conversations):
        read.append(len(conversations))
        return loaded(conversations)

    for module in ("spool", "conversations"):
        monkeypatch.setattr(f"autoeval.data.{module}.loaded", watched)
    monkeypatch.setattr(Spool, "keep", lambda *given: read.append(len(given[1])) or keep(*given))
    score = autoeval.rank.score
    monkeypatch.setattr(
        "autoeval.rank.score",
        lambda *given, **named: held.append(tables_of_text()) or score(*given, **named),
    )
    target = recorded("new", 0.3, votes.head(200), by_words)
    before = tables_of_text()
    options = "--samples", 20, "--min-votes", 50, "--style-control"
    result = rank(*target, *options, votes=votes, judge=judge).json
    assert result["targets"][0]["battles"] == 20
    assert max(read) <= 2 * chunk  # both sides of a chunk
    (tables,) = held
    # The largest is the target's own file of answers.
    assert max(tables[name].height for name in tables.keys() - before.keys()) == 200
