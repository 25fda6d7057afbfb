import json

import polars as pl
import pytest

from scripts.example_questions import Question, questions
from scripts.make_example_arena import ARENA, WINNER


@pytest.mark.parametrize(
    ("response", "right"),
    [("It is 12.", True), ("TWELVE", True), ("120", False), ("12.5", False), ("twelves", False)],
)
def test_an_answer_counts_only_as_a_whole_word(response, right):
    assert Question("How many?", ("12", "twelve")).accepts(response) == right


def test_repeating_a_question_is_never_right():
    assert not any(question.accepts(question.prompt) for question in questions())


def test_the_shipped_votes_and_reference_follow_the_rule(pytestconfig):
    folder = pytestconfig.rootpath / ARENA
    asked = {question.prompt: question for question in questions()}
    right = set()
    for vote in pl.read_parquet(folder / "votes.parquet").iter_rows(named=True):
        marks = tuple(asked[vote["prompt"]].accepts(vote[f"response_{side}"]) for side in "ab")
        assert vote["winner"] == WINNER[marks]
        if marks[0]:
            right.add((vote["model_a"], vote["prompt"]))
    for contestant in json.loads((folder / "reference.json").read_text())["contestants"]:
        count = sum(model == contestant["name"] for model, _ in right)
        assert contestant["share_right"] == count / len(asked)
