"""Files from public reports, which lie beside the real data."""

import pytest

from tests.support import unavailable
from tests.support.command_line import command
from tests.support.ranking import row


@pytest.fixture
def cases(data):
    if not (data.parent / "cases").is_dir():
        unavailable("needs the folder `cases` beside the real data")
    return data.parent / "cases"


@pytest.mark.parametrize(
    ("case", "file", "votes", "truncated", "score"),
    [
        ("batch-output", "results.jsonl", 108, 6, 1002.8),
        ("harmony-reasoning", "answers.jsonl", 120, 0, 1027.4),
    ],
)
def test_recorded_answers(capsys, tmp_path, cases, case, file, votes, truncated, score):
    options = "--judge", "length", "--target", f"file:{cases / case / file}", "--out", tmp_path
    result = command(capsys, "rank", cases / case / "votes.csv", *options, "--json").json
    placed = row(result, "newcomer")
    assert (placed["soft_votes"], result["targets"][0]["truncated"]) == (votes, truncated)
    assert placed["arena"]["score"] == pytest.approx(score, abs=0.05)


def test_thinking_parts(capsys, cases):
    checked = command(capsys, "check", cases / "thinking-parts-refused/answers.jsonl", "--json")
    assert checked.json["outcomes"] == {"answered": 8, "failed": 0}
