import polars as pl
import pytest

from autoeval.data.readers import Reader, load_votes
from autoeval.data.readers.answers import iter_answers, read_answers
from tests.support.table_files import write


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_long_texts_come_in_shorter_chunks_whatever_columns_are_read(tmp_path, monkeypatch, suffix):
    rows = [{"prompt": f"Question {at}", "response": f"{at:03} " * 500} for at in range(30)]
    file = write(tmp_path / f"answers.{suffix}", rows)
    whole = read_answers(file)
    for module in ("table", "formats.typed"):
        monkeypatch.setattr(f"autoeval.data.readers.{module}.CHUNK_BYTES", 15_000)
    chunks = list(iter_answers(file, Reader(), None))
    assert pl.concat(chunks).equals(whole)
    (table,) = Reader().open(file, answers=True)
    assert list(map(len, chunks)) == list(map(len, table.chunks(["prompt"]))) == [8, 8, 8, 6]


def test_what_kind_a_winner_is_does_not_hang_on_a_short_first_chunk(tmp_path, monkeypatch):
    texts = {"prompt": "Hello", "response_a": "Hi " * 500, "response_b": "Hey"}
    winners = ["tie"] * 20 + ["ada", "bo"]
    rows = [{"model_a": "ada", "model_b": "bo", "winner": one, **texts} for one in winners]
    monkeypatch.setattr("autoeval.data.readers.table.CHUNK_BYTES", 5000)
    votes = load_votes(write(tmp_path / "votes.jsonl", rows)).table()
    assert votes["p_a"].to_list()[-3:] == [0.5, 1, 0]
