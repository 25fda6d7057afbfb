"""Fixtures and helpers for tests that run `rank`."""

import pytest

from tests.support.command_line import command
from tests.support.loopback_server import completion
from tests.support.text_arenas import answers, battles, by_length, saved


@pytest.fixture(scope="session")
def many_votes():
    """An arena on which length is a perfect judge."""
    return battles(4000, respond=by_length)


@pytest.fixture(scope="session")
def length_votes(many_votes):
    """Enough of them to calibrate on. Reading the votes is most of a run's time."""
    return many_votes.head(2000)


@pytest.fixture
def rank(tmp_path, capsys, length_votes):
    def rank(*options, votes=length_votes, judge=("--judge", "length"), out="run"):
        source = saved(votes, tmp_path / "votes.parquet")
        return command(capsys, "rank", source, *judge, "--out", tmp_path / out, "--json", *options)

    return rank


@pytest.fixture
def recorded(tmp_path, length_votes):
    def recorded(name, strength, votes=length_votes, respond=by_length):
        path = saved(answers(votes, strength, respond), tmp_path / f"{name}.parquet")
        return "--target", f"file:{path}"

    return recorded


def row(result, name="new"):
    return next(row for row in result["models"] if row["model"] == name)


def bounds(row):
    return [row["score"], row["low"], row["high"]]


def varied(request):
    return completion("x" * (120 + sum(request.prompt.encode()) * 37 % 200))


def api(server):
    return "--target", "api:served-model", "--base-url", server.url, "--name", "new"
