import polars as pl
import pytest
from scipy.special import expit

import pipelines
from autoeval import InputError, open_judge
from tests.support.loopback_server import completion, serving
from tests.support.text_arenas import battles

GOOD, POOR = "good " * 11 + "poor", "poor " * 11 + "good"


def test_a_trained_judge_gives_the_rewards_of_score_and_votes_by_them(tmp_path):
    pipelines.train([battles(300)], tmp_path / "judge")
    table = pl.DataFrame({"prompt": "Why?", "response": [GOOD, POOR, GOOD]})
    expected = [row.reward for row in pipelines.score(table, tmp_path / "judge").rewards]
    judge, chat = open_judge(tmp_path / "judge"), [{"role": "user", "content": "Why?"}]
    for prompts in ("Why?", table["prompt"], chat, [chat] * 3):
        assert judge.rewards(prompts, table["response"]) == pytest.approx(expected)
    chance = expit(expected[0] - expected[1])
    assert judge.votes("Why?", [GOOD, POOR], [POOR, POOR]) == pytest.approx([chance, 0.5])
    assert chance > 0.7
    assert judge.rewards([], []) == []


def test_a_pairwise_judge_only_votes():
    def respond(request):
        return completion(
            "[[A]]" if request.prompt.find(GOOD) < request.prompt.find(POOR) else "[[B]]"
        )

    with serving(respond) as server:
        judge = open_judge("api:big", {"base_url": server.url})
        assert judge.votes("Why?", [GOOD, POOR], [POOR, GOOD]) == [1, 0]
    with pytest.raises(InputError, match="offers votes, and not rewards"):
        judge.rewards("Why?", [GOOD])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((["a", "b"], ["x"], ["y"]), "2 prompts for 1 answers"),
        (("a", ["x", "y"], ["y"]), "2 answers A and 1 answers B"),
        (("a", [None], ["y"]), "None is not text"),
        (([[{"role": "assistant", "content": "x"}]], ["x"], ["y"]), "user"),
    ],
)
def test_texts_that_do_not_pair_up_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        open_judge("length").votes(*arguments)
