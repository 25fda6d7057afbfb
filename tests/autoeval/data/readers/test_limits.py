"""Past a stated limit, a refusal that names it, without the memory that the file asks for."""

import gzip
import io
import json
import tracemalloc
import zipfile

import polars as pl
import pytest

from autoeval.data.readers.limits import FREELY_UNPACKED, MIB, MOST_CELL, MOST_DEPTH, MOST_MODELS
from tests.support.table_files import as_csv, battle, chat, read_battles, refusal, vote, write


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_the_size_of_a_cell(tmp_path, kind):
    path = tmp_path / f"votes.{kind}"
    assert read_battles(write(path, [battle(response_a="x" * MIB)])).height == 1
    assert "32 MiB" in refusal(
        read_battles, write(path, [battle(response_a="x" * MOST_CELL + "x")])
    )


def test_a_line_without_an_end(tmp_path, monkeypatch):
    monkeypatch.setattr("autoeval.data.readers.decoding.MOST_LINE", MIB)
    (tmp_path / "a.csv").write_text(as_csv([vote()]) + "x," * MIB)
    assert "line 3 is over the limit" in refusal(read_battles, tmp_path / "a.csv")


@pytest.mark.parametrize("quote", ['"', "'"])
def test_nesting(tmp_path, quote):
    def nested(depth):
        return f"[{quote}x{quote}, " + "[" * (depth - 1) + "]" * depth

    row = vote(conversation_a=nested(100_000), conversation_b=chat("Hi", "Yo"))
    assert f"{MOST_DEPTH} levels" in refusal(read_battles, write(tmp_path / "a.csv", [row]))
    line = json.dumps(vote(extra=0)).replace("0", "{}").replace("{}", "%s")
    (tmp_path / "a.jsonl").write_text(line % nested(MOST_DEPTH - 1).replace("'", '"'))
    assert read_battles(tmp_path / "a.jsonl").height == 1
    (tmp_path / "a.jsonl").write_text(line % nested(100_000).replace("'", '"'))
    assert f"{MOST_DEPTH} levels" in refusal(read_battles, tmp_path / "a.jsonl")


def gzip_bomb():
    return gzip.compress(b"x,y,a\n" * MIB) * 100  # 600 MiB


def workbook_bomb():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as book, book.open("s", "w") as part:
        for _ in range(FREELY_UNPACKED // MIB + 1):
            part.write(b" " * MIB)
    return content.getvalue()


def _long_names():
    texts = pl.lit("x" * MIB) + pl.int_range(300).cast(pl.String)
    return pl.select(model_a=texts, model_b=pl.lit("y"), winner=pl.lit("a"))


def parquet_bomb():
    _long_names().write_parquet(content := io.BytesIO())
    return content.getvalue()


def arrow_bomb():
    return _long_names().write_ipc_stream(None, compression="zstd").getvalue()


@pytest.mark.parametrize("bomb", [gzip_bomb, workbook_bomb, parquet_bomb, arrow_bomb])
def test_decompressed_size(tmp_path, bomb):
    (tmp_path / "votes").write_bytes(bomb())
    tracemalloc.start()
    said = refusal(read_battles, tmp_path / "votes")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "unpacks to more than 256 MiB" in said
    assert peak < 32 * MIB


def test_json_that_is_loaded_whole_has_a_lower_limit(tmp_path):
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b"[" + b"{}," * 6 * MIB + b"{}]"))
    assert "more than 16 MiB" in refusal(read_battles, tmp_path / "a.json.gz")


def test_one_long_text_used_in_every_row():
    table = pl.DataFrame([battle(prompt="x" * MIB)])[[0] * 3000]
    assert "more text than the limit" in refusal(read_battles, table)


def test_the_number_of_models():
    def table(models):
        return pl.DataFrame([vote(model_a=f"m{number}") for number in range(models - 1)])

    assert read_battles(table(MOST_MODELS)).height == MOST_MODELS - 1
    assert "limit of 5,000" in refusal(read_battles, table(MOST_MODELS + 1), lean=True)
