import numpy as np
import pytest
from scipy.special import expit

from autoeval.rating import POINTS_PER_LOGIT
from autoeval.rating.bradley_terry import NO_CLUSTER
from autoeval.rating.target_votes import TargetVotes


@pytest.mark.parametrize("near", [None, np.array([-2000.0, 1000, 4000, 0])])
def test_many_targets_are_estimated_as_each_is_alone(near):
    random = np.random.default_rng(0)
    target, count = random.integers(4, size=200), random.integers(1, 4, 200).astype(float)
    against = np.where(target == 1, random.choice([-1500, 3500], 200), random.normal(1000, 99, 200))
    p_win = np.where(target == 3, 1.0, random.random(200))
    cluster = np.where(
        random.random(200) < 0.3, NO_CLUSTER, 4 * random.integers(9, size=200) + target
    )
    together = TargetVotes(against, p_win, count, cluster, target, near).estimates(0.7)

    assert [one.saturated for one in together] == [False, False, False, True]
    for number, found in enumerate(together):
        own = target == number
        alone = TargetVotes(against[own], p_win[own], count[own], cluster[own]).estimate(0.7)
        assert found == pytest.approx(alone, rel=1e-6)
        foretold = count[own] @ expit((found.score - against[own]) / POINTS_PER_LOGIT)
        assert foretold == pytest.approx(count[own] @ p_win[own] - 0.5 * found.saturated)
