import numpy as np
import polars as pl
import pytest

from autoeval.boards.judge_board import JudgeBoard
from data_schemas.board import RatingSettings
from data_schemas.pack import Opponents


def judged(size=300):
    random = np.random.default_rng(0)
    a = random.integers(4, size=size)
    b = (a + random.integers(1, 5, size)) % 5  # m4 is only an opponent
    return pl.DataFrame(
        {
            "model_a": [f"m{one}" for one in a],
            "model_b": [f"m{one}" for one in b],
            "vote": 1 / (1 + np.exp(0.3 * (b - a) + random.normal(size=size))),
            "p_a": random.integers(3, size=size) / 2,
            "count": random.integers(1, 4, size),
            "prompt_id": [str(one) if one < 20 else None for one in random.integers(30, size=size)],
        }
    )


@pytest.mark.parametrize(
    ("reweight", "expected"),
    [
        (False, (1068.1468, 0.15043629, 1065.6137, 189.90871, 78.585408)),
        (True, (1068.1573, 0.15044027, 1065.5993, 189.94063, 78.578331)),
    ],
)
def test_readings_are_those_of_a_whole_rating_and_a_search_for_each_score(reweight, expected):
    battles, human = judged(), Opponents(scores={f"m{at}": 900 + 40 * at for at in range(5)})
    board = JudgeBoard(battles, RatingSettings(reweight=reweight))
    last = board.votes.estimates(board.dispersion)[-1]
    covariance = board.votes.covariances(board.other_votes(battles["p_a"].to_numpy(), human))[-1]

    assert board.targets == ["m0", "m1", "m2", "m3"]
    found = board.opponents.scores["m4"], board.dispersion, last.score, last.variance, covariance
    assert found == pytest.approx(expected, rel=1e-6)


def test_the_smaller_part_of_the_battles_is_disconnected():
    apart = judged(1).with_columns(model_a=pl.lit("a"), model_b=pl.lit("z"))
    assert JudgeBoard(judged(), RatingSettings()).disconnected() == []
    assert JudgeBoard(pl.concat([apart, judged()]), RatingSettings()).disconnected() == ["a", "z"]
