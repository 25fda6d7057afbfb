import polars as pl
import pytest

from autoeval.data.readers import Reader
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
