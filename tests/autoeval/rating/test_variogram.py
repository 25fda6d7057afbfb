import numpy as np
import pytest
from scipy.spatial.distance import pdist

from autoeval.rating.variogram import LEAST_SHARE, Variogram


def test_no_error_is_left_for_equal_answers_and_all_for_unrelated_ones():
    variogram = Variogram(changed=0.8, typical=0.4, close=0.2, at_close=0.3)
    assert variogram.share(0, 0) == 0
    assert variogram.share(0.8, 0.4) == variogram.share(1, 0.9) == 1
    assert variogram.share(0.4, 0.3) == pytest.approx(0.5 * 0.65)
    assert variogram.share(1, 0) == LEAST_SHARE
    assert variogram.share(0.04, 0) == variogram.share(0.04, 1) == pytest.approx(0.05)


@pytest.mark.parametrize("kinship", [0.0, 0.8])
def test_it_learns_how_much_of_their_error_alike_models_share(kinship):
    """Twenty families of three. Relatives write alike, whether or not the judge errs alike."""
    family, shares = np.repeat(np.arange(20), 3), []
    for seed in range(100):
        random = np.random.default_rng(seed)
        errors = np.sqrt([kinship, 1 - kinship]) @ [
            random.normal(size=20)[family],
            random.normal(size=60),
        ]
        distances = np.where(pdist(family[:, None]), 0.4, 0.2)
        variogram = Variogram(typical=0.4).fitted(distances, pdist(errors[:, None]), 60)
        shares.append(variogram.share(1, 0.2))
    # The even rise, which is a half, has a seventh of the weight.
    assert np.mean(shares) == pytest.approx((6 * (1 - kinship) + 0.5) / 7, abs=0.04)
