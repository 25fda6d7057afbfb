"""hf:// addresses, through the real hub client and a loopback stand-in for the hub."""

from pathlib import Path

import pytest

from autoeval.errors import RunError
from tests.support.hub_stand_in import ARENA, COMMITS, SHARDS, stop
from tests.support.table_files import read_battles, refusal, vote, write


def outcomes(*sources):
    return read_battles(sources)["outcome"].to_list()


def test_tables_are_downloaded_once_and_then_need_no_hub(hub):
    assert outcomes(ARENA) == outcomes(Path(ARENA), f"{ARENA}/data") == ["a", "b"]
    assert sorted(hub.downloads) == SHARDS
    stop(hub)
    assert outcomes(ARENA) == ["a", "b"]


def test_paths_globs_and_revisions(hub):
    assert outcomes(f"{ARENA}/{SHARDS[1]}") == ["b"]
    assert hub.downloads == [SHARDS[1]]
    assert outcomes(f"{ARENA}@main/data/train-00000*") == ["a"]
    assert outcomes(f"{ARENA}/data/**/*.parquet") == ["a", "b"]
    assert outcomes(f"{ARENA}@refs/convert/parquet/default") == ["tie"]
    assert outcomes(f"{ARENA}@refs%2Fconvert%2Fparquet") == ["tie"]


def test_half_a_download_is_never_taken_for_the_data_set(hub):
    outcomes(f"{ARENA}/{SHARDS[0]}")
    stop(hub)
    with pytest.raises(RunError, match="could not be downloaded"):
        outcomes(ARENA)


def test_splits_are_not_pooled_unasked(hub):
    write(hub.root / COMMITS["main"] / "data/gpt4_pair-00000-of-00001-c0b4.parquet", [vote("tie")])
    said = refusal(outcomes, ARENA)
    assert "splits gpt4_pair, train" in said
    assert outcomes(said.split("'")[1]) == ["tie"]


def test_a_gated_data_set_needs_the_token(hub, monkeypatch):
    assert "HF_TOKEN" in refusal(outcomes, "hf://datasets/lab/gated")
    monkeypatch.setenv("HF_TOKEN", "let-me-in")
    assert outcomes("hf://datasets/lab/gated") == ["a", "b"]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hf://datasets/lab/typo", "not a data set"),
        (f"{ARENA}@v9", "revision"),
        (f"{ARENA}/test.csv", "No file of a format"),
        ("hf://lab/arena", "OWNER/NAME"),
    ],
)
def test_a_wrong_address(hub, address, cause):
    assert cause in refusal(outcomes, address)
