"""Formats, files as people save them, and where files come from."""

import gzip
import json
import os

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoeval.errors import InputError
from autoeval.readers import expand_sources, iter_battles, read_battles
from tests.table_files import FORMATS, as_csv, battle, refusal, vote, write

ROWS = [
    battle(
        winner=winner,
        model_a=f"modèle-{row}",
        prompt=f'Say "{row}", twice;\nplease',
        count=row + 1,
        date="2025-01-31",
    )
    for row, winner in enumerate(["model_a", "tie", "model_b", "both_bad", "model_a"])
]
CSV = as_csv(ROWS)
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
HEADER = "model_a,model_b,winner\n"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return read_battles([write(tmp_path_factory.mktemp("clean") / "votes.parquet", ROWS)])


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_one_table_whole_or_in_chunks(tmp_path, kind, expected):
    files = [write(tmp_path / f"votes [1].{kind}", ROWS)]
    assert read_battles(files).equals(expected)
    chunks = list(iter_battles(files, rows=2))
    assert [chunk.height for chunk in chunks] == [2, 2, 1]
    assert pl.concat(chunks).equals(expected)


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_a_chunk_comes_before_later_rows_are_checked(tmp_path, kind):
    chunks = iter_battles(
        [write(tmp_path / f"votes.{kind}", [*ROWS, ROWS[0] | {"count": -1}])], rows=5
    )
    assert next(chunks).height == 5
    assert "row 6" in refusal(next, chunks)


SAVED = {
    "utf-8 mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16 with no mark": CSV.encode("utf-16-le"),
    "crlf": CSV.replace("31\n", "31\r\n").replace("date\n", "date\r\n").encode(),
    "semicolons": as_csv(ROWS, ";").encode(),
    "Excel's separator line": ("sep=;\n" + as_csv(ROWS, ";")).encode(),
    "header case and spaces": CSV.replace(
        "model_a,model_b,winner", "Model A, MODEL_B ,Winner"
    ).encode(),
    "blank rows": ("\n,,,\n" + CSV.replace("31\n", "31\n\n,,,,,,,\n \n")).encode(),
    "spaces after commas": as_csv(ROWS, "|").replace("|", ", ").encode(),
    "trailing commas": CSV.replace("31\n", "31,\n").encode(),
    "json in utf-16, crlf and blank lines": JSONL.replace("\n", "\r\n\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(tmp_path, how, expected):
    (tmp_path / "votes.txt").write_bytes(SAVED[how])
    assert read_battles([tmp_path / "votes.txt"]).equals(expected)


def test_a_json_column_that_starts_late_is_not_missed(tmp_path):
    path = write(tmp_path / "votes.jsonl", [battle(), battle(language="pl")])
    assert [chunk["language"].item() for chunk in iter_battles([path], rows=1)] == [None, "pl"]


BROKEN = [
    ("a.csv", b"", "is empty"),
    ("a.parquet", b"", "is empty"),
    ("a.jsonl", b" \n\n", "is empty"),
    ("a.json", b"[]", "is empty"),
    ("a.csv", HEADER.encode(), "no rows"),
    ("a.csv", b"model_a,model_b,result\nx,y,a\n", "no column winner"),
    ("a.csv", b"model_a,model_b,winner,Winner\nx,y,a,b\n", "2 columns named winner"),
    ("a.csv", f"{HEADER}x,y,a\n\nx,y\n".encode(), "line 4: the row has 2 cells"),
    ("a.csv", f"{HEADER}x,y,a,b\n".encode(), "line 2: the row has 4 cells"),
    ("a.csv", f'{HEADER}x,"y,a\nx,y,b\n'.encode(), "line 2: a quoted cell"),
    ("a.csv", f'{HEADER}x,"y\nz",a\n\nx,y,c\n'.encode(), "row 2 (line 5)"),
    ("a.csv", CSV.encode("cp1252"), "Save it as UTF-8"),
    ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "cannot be read"),
    ("a.jsonl", JSONL.encode()[:-9], "line 5 is not valid JSON"),
    ("a.json", b"[1]", "must be a JSON object"),
    ("a.parquet", b"PAR1 and the rest was lost", "damaged Parquet"),
    ("a.parquet", b"version https://git-lfs", "not a Parquet file"),
    ("a.xlsx", b"PK\x03\x04", "Excel"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BROKEN, ids=[case[2] for case in BROKEN])
def test_a_broken_file_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    said = refusal(read_battles, [tmp_path / name])
    assert said.startswith(str(tmp_path / name))
    assert cause in said


def test_a_parquet_file_with_no_rows(tmp_path):
    pl.DataFrame([vote()]).clear().write_parquet(tmp_path / "votes.parquet")
    assert "no rows" in refusal(read_battles, [tmp_path / "votes.parquet"])


def test_parquet_text_is_not_read_for_a_board(tmp_path):
    path = tmp_path / "votes.parquet"
    pl.DataFrame([battle(prompt="x" * 999)]).write_parquet(path, compression="uncompressed")
    path.write_bytes(path.read_bytes().replace(b"x" * 999, b"\xff" * 999))
    assert read_battles([path], text=False).height == 1
    assert "damaged" in refusal(read_battles, [path])


@given(
    st.sampled_from([CSV, JSONL]), st.integers(0, len(CSV)), st.integers(0, 9), st.text(max_size=3)
)
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
def test_an_edited_file_is_read_or_refused(tmp_path_factory, text, start, removed, added):
    path = tmp_path_factory.getbasetemp() / "edited.txt"
    path.write_bytes((text[:start] + added + text[start + removed :]).encode())
    try:
        outcomes = read_battles([path])["outcome"]
    except InputError:
        return
    assert len(outcomes) >= len(ROWS) - 1
    assert not outcomes.has_nulls()


def test_folders_and_globs_name_each_file_once(tmp_path):
    files = [write(tmp_path / name, [vote()]) for name in ("a.csv", "b/c.parquet", "d.jsonl.gz")]
    for other in ("README.md", ".hidden.csv", "dataset_info.json"):
        (tmp_path / other).write_text("not votes")
    assert expand_sources([tmp_path]) == files
    assert expand_sources([f"{tmp_path}/**/*.parquet"]) == [files[1]]
    sources = [files[2], tmp_path / "b/../d.jsonl.gz", tmp_path]
    assert expand_sources(sources) == [files[2], *files[:2]]
    assert read_battles(sources).height == 3


def test_sources_that_name_nothing(tmp_path):
    assert "does not exist" in refusal(expand_sources, [tmp_path / "votes.csv"])
    assert "No file matches" in refusal(expand_sources, [f"{tmp_path}/*.csv"])
    assert "holds no Parquet" in refusal(expand_sources, [tmp_path])
    assert "name is empty" in refusal(expand_sources, [""])
    assert "No file was named" in refusal(expand_sources, [])
    os.mkfifo(tmp_path / "pipe")
    assert "pipe" in refusal(expand_sources, [tmp_path / "pipe"])


def test_a_folder_with_one_table_in_two_formats_is_not_counted_twice(tmp_path):
    for name in ("votes.csv", "votes.parquet"):
        write(tmp_path / name, [vote()])
    assert "same rows twice" in refusal(expand_sources, [tmp_path])
