import gzip
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from pyarrow import feather

from autoeval.data.readers import load_votes
from autoeval.data.readers.decoding import File
from autoeval.data.readers.formats.typed import ParquetTable
from autoeval.errors import InputError
from data_schemas.reading import ReadSettings

MOMENT = datetime(2025, 3, 1, 20, tzinfo=UTC)
VOTES = {"model_a": ["ada"] * 3, "model_b": ["bo"] * 3, "winner": ["model_a", "model_b", "tie"]}
KINDS = {
    "text": pa.array(["a", None, "é"]),
    "categorical": pa.array(["a", None, "b"]).dictionary_encode(),
    "empty": pa.nulls(3),
    "a": pa.array([{"b": "x", "c": None}, None, {"b": None, "c": None}]),
    "a.b": pa.array([1, 2, 3]),
    "time": pa.array([MOMENT] * 3, pa.timestamp("s", "Europe/Paris")),
    "decimal": pa.array([Decimal("1.5")] * 3),
    "bytes": pa.array([b"\xff", None, b""]),
    "json": pa.array(["{}"] * 3).cast(pa.json_()),
    "map": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int64())),
    "messages": pa.array([[{"role": "user", "content": [{"text": "x", "image": None}]}], None, []]),
}


def frames(path, columns):
    chunks = ParquetTable(File(path), ReadSettings()).chunks(columns, 2)
    return [pl.DataFrame(dict(chunk.columns)) for chunk in chunks]


@pytest.mark.parametrize("saved", [{}, {"store_schema": False}, {"row_group_size": 1}], ids=str)
def test_parquet_read_by_pages_is_what_polars_reads_whole(tmp_path, saved):
    pq.write_table(pa.table(KINDS), path := tmp_path / "kinds.parquet", **saved)
    (packed := tmp_path / "kinds.parquet.gz").write_bytes(gzip.compress(path.read_bytes()))
    for file in (path, packed):
        for columns in (list(KINDS)[::-1], *([name] for name in KINDS)):
            found = frames(file, columns)
            assert [frame.height for frame in found] == [2, 1]
            assert_frame_equal(pl.concat(found), pl.read_parquet(path).select(columns))


def test_parquet_with_damaged_text_is_refused(tmp_path):
    path = tmp_path / "votes.parquet"
    pq.write_table(pa.table({"prompt": ["Hello"]}), path, compression=None, write_statistics=False)
    path.write_bytes(path.read_bytes().replace(b"Hello", b"He\xff\xfeo"))
    with pytest.raises(InputError, match=r"damaged Parquet table.*export it again"):
        frames(path, ["prompt"])


@pytest.mark.parametrize("zone", ["+05:30", "-03:30", "+02:00"])
@pytest.mark.parametrize("save", [pq.write_table, feather.write_feather])
def test_times_with_any_offset_are_read_in_utc(tmp_path, save, zone):
    times = pa.array([MOMENT] * 3, pa.timestamp("us", zone))
    save(pa.table({**VOTES, "timestamp": times}), path := tmp_path / "votes")
    assert load_votes(path).table()["time"].to_list() == [MOMENT.replace(tzinfo=None)] * 3
