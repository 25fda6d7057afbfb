"""Seeded properties of the readers, and a short fuzz of the parsers written here."""

import json
import random
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st

import pipelines
from autoeval.data.conversations import without_lone_surrogates
from autoeval.data.readers import Reader
from autoeval.data.readers.notation import parse_json, parse_nested
from autoeval.errors import InputError
from data_schemas.reading import ReadSettings
from tests.support.table_files import battle, chat, chats, read_battles, vote, write

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)

AWKWARD = st.sampled_from([*"\"',;\t\r\n\\ é😀", "NA", "007", "null", "=1", "<|im_end|>", "[{"])
TEXTS = st.lists(AWKWARD | st.text(max_size=3), min_size=1, max_size=5).map("".join).filter(bool)
BATTLES = st.builds(
    battle,
    winner=st.sampled_from(["A", "right", "Tie", "both bad"]),
    model_a=st.sampled_from(["007", "NA", "1e3", "null", "modèle"]),
    prompt=TEXTS,
    response_a=TEXTS,
)


@given(st.lists(BATTLES, min_size=1, max_size=4), st.sampled_from(["csv", "tsv", "jsonl", "json"]))
@seeded
def test_any_text_comes_back_from_any_format(tmp_path_factory, rows, kind):
    path = tmp_path_factory.getbasetemp() / f"property.{kind}"
    if kind in ("csv", "tsv"):
        separator = "," if kind == "csv" else "\t"
        pl.DataFrame(rows).write_csv(path, separator=separator)
    else:
        write(path, rows)
    table = read_battles(path)
    assert table.equals(read_battles(pl.DataFrame(rows)))
    assert table["model_a"].to_list() == [row["model_a"] for row in rows]
    assert chats(table["conversation_a"]) == [chat(r["prompt"], r["response_a"]) for r in rows]


FAULTS = [{"winner": "?"}, {"model_b": ""}, {"prompt": ""}, {"count": "-1"}, {"date": "soon"}]


@given(st.lists(st.sampled_from([{}, {}, {"winner": "skip"}, *FAULTS]), max_size=12))
@seeded
def test_every_row_is_a_vote_or_is_counted(faults):
    rows = [battle(count="1", date="2025-01-01") | fault for fault in [{}, *faults]]
    reader = Reader(ReadSettings(skip_bad_rows=True, outcomes={"skip": "no_vote"}))
    table = read_battles(pl.DataFrame(rows), reader)
    (file,) = pipelines.check(pl.DataFrame(rows), reader.settings).files
    assert file.bad_rows == [row for row, fault in enumerate(faults, 2) if fault in FAULTS]
    assert [reason.row for reason in file.reasons] == file.bad_rows
    assert (
        table.height
        == 1 + faults.count({})
        == len(rows) - len(file.bad_rows) - file.rows_without_vote
    )


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8
)


def with_arrays(value):
    if isinstance(value, dict):
        return {key: with_arrays(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    array = np.empty(len(value), object)
    for place, item in enumerate(value):
        array[place] = with_arrays(item)
    return array


@given(st.lists(VALUES, max_size=4))
@seeded
def test_what_python_numpy_and_json_print_is_read_back(value):
    for text in (repr(value), str(with_arrays(value)), json.dumps(value)):
        assert parse_nested(text) == value


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "a"])).map("".join))
@seeded
def test_only_half_characters_are_replaced(text):
    assert parse_json(json.dumps(text)) == without_lone_surrogates(text)


def mutations(original, pieces, count):
    draw = random.Random(0)
    for _ in range(count):
        mutated = original
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(mutated))
            mutated = mutated[:at] + draw.choice(pieces) + mutated[at + draw.randrange(3) :]
        yield mutated


def test_fuzz_of_python_s_notation():
    original = str(with_arrays([{"a": [1, -2.5e3, None, b"\xff"], "b": "it's\n\U000e0001"}, []]))
    pieces = [*"[]{}(),:'\"\\ b", "", "array(", "...", "\\U00110000", "\\x", "é", "²", "dtype="]
    read = 0
    for text in mutations(original, pieces, 5000):
        with suppress(ValueError):
            read += isinstance(parse_nested(text), list)
    assert 0 < read < 5000


ROWS = [
    vote(conversation_a=chat("Hé", "Yo"), conversation_b=chat("Hé", "No"), date="13/01/2025")
] * 4


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json", "csv.gz", "parquet", "arrow", "xlsx"])
def test_fuzz_of_files(tmp_path, kind):
    """A damaged file is read or refused, and never ends in another exception."""
    path, refused = write(tmp_path / f"votes.{kind}", ROWS), 0
    pieces = [bytes([byte]) for byte in b'\0\xff\r\n",[]{}:\\1 '] + [b""]
    for content in mutations(path.read_bytes(), pieces, 100):
        path.write_bytes(content)
        try:
            table = read_battles(path)
        except InputError:
            refused += 1
        else:
            assert table.height >= len(ROWS) - 1
            assert not table["outcome"].has_nulls()
    assert refused > 10
