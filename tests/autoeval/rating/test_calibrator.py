import numpy as np
import pytest
from scipy import stats

from autoeval.rating.agreement import Scored, agreement
from autoeval.rating.bradley_terry import NO_CLUSTER
from autoeval.rating.calibrator import Estimate, calibrate, no_judge
from autoeval.rating.fusion import fuse
from autoeval.rating.target_votes import TargetVotes
from benchmarks.coverage import CASES, run


def challenge(p_win, count=1, cluster=NO_CLUSTER):
    p_win, count, cluster = np.broadcast_arrays(np.array(p_win, float), count, cluster)
    return TargetVotes(np.full(len(p_win), 1000.0), p_win, count.astype(float), cluster)


def line(judge, human):
    return calibrate(judge, np.zeros(len(judge)), human, np.ones(len(judge)))


def test_a_good_judge_gets_the_textbook_prediction_interval():
    random = np.random.default_rng(0)
    judge = random.normal(1000, 200, 20)
    human = 500 + judge / 2 + random.normal(0, 10, 20)
    fit, estimate = stats.linregress(judge, human), line(judge, human).predict(1300)
    residual = np.std(human - fit.intercept - fit.slope * judge, ddof=2)
    leverage = 1 + 1 / 20 + (1300 - judge.mean()) ** 2 / (20 * judge.var())
    assert estimate.centre == pytest.approx(fit.intercept + fit.slope * 1300, abs=0.5)
    assert estimate.half_width == pytest.approx(2.1009 * residual * leverage**0.5, rel=1e-3)
    noisy = line(judge, human).predict(1300, sampling_variance=400)
    assert noisy.scale**2 - estimate.scale**2 == pytest.approx(400 * fit.slope**2, rel=0.01)


@pytest.mark.parametrize("judge", [np.arange(8.0)[::-1], np.zeros(8)])
def test_a_backward_or_constant_judge_is_ignored_and_never_reversed(judge):
    human = 900 + 30 * np.arange(8.0)
    calibration = line(judge, human)
    assert not calibration.skilled
    assert (
        calibration.predict(-99) == calibration.predict(99) == no_judge(human, np.ones(8)).predict()
    )


@pytest.mark.parametrize("size", [7, 20, 60])
@pytest.mark.parametrize("skill", [0, 0.5, 5])
def test_coverage_of_the_line(size, skill):
    random, held = np.random.default_rng(size), []
    for _ in range(2000):
        human = random.normal(1000, 100, size + 1)
        judge = skill * human + random.normal(0, 100, size + 1)
        estimate = line(judge[1:], human[1:]).predict(judge[0])
        held.append(abs(estimate.centre - human[0]) < estimate.half_width)
    assert 0.92 < np.mean(held) < 0.98


def test_coverage_of_the_whole_placement():
    """A short form of `make coverage`."""
    held = [outcome for seed in range(40) for outcome in run(seed, 7, CASES).values()]
    typical, _, gap, p_best, was_best = np.mean(held, axis=0)
    assert 0.89 < min(typical, gap) <= max(typical, gap) < 1
    assert p_best == pytest.approx(was_best, abs=0.08)


def test_votes_on_one_prompt_are_not_independent():
    votes = np.tile([1, 0, 1, 1, 0], 4)
    once = challenge(votes).reading()
    assert once.score == pytest.approx(1000 + 400 * np.log10(1.5))
    repeated = challenge(votes, count=10, cluster=np.arange(20)).reading()
    assert repeated.variance == pytest.approx(once.variance)
    assert challenge(votes, count=10).reading().variance == pytest.approx(
        once.variance / 10, rel=0.1
    )
    assert challenge(votes, cluster=0).reading().variance > 15 * once.variance


def test_fusion_weighs_by_precision_and_lets_votes_overrule():
    votes = challenge([1, 0], count=[50, 50])  # 1000, with a standard error of 34.7
    score, low, high = fuse(Estimate(1040, 34.7, 1000), votes, 10**6)
    assert (score, high - low) == pytest.approx((1020, 2 * 1.96 * 34.7 / 2**0.5), abs=1.5)
    _, low, high = fuse(Estimate(1600, 20, 5), votes, 1000)
    assert low < 1000 < high


def test_agreement_on_a_case_worked_by_hand():
    def scored(scores, reach):
        return Scored(np.array(scores), np.array(scores) - reach, np.array(scores) + reach)

    result = agreement(
        scored([1004.0, 1000, 1030, 1080], 10), scored([1000.0, 1008, 1020, 1100], 5)
    )
    assert result.model_dump(exclude={"brier", "uncertainty"}) == pytest.approx(
        {
            "spearman": 0.8,
            "kendall": 4 / 6,
            "mae": 10.5,
            "bias": -3.5,
            "coverage": 0.75,
            "top_coverage": 0,
            "half_width": 10,
            "interval_score": 20 + 40 * 10 / 4,
            "inside_live": 0.25,
            "h2h_5": 5 / 6,
            "h2h_10": 1,
            "h2h_15": 1,
            "separability": 5 / 6,
        }
    )
    assert result.brier == pytest.approx(
        stats.norm.cdf(4 / (10 / 1.96 * 2**0.5)) ** 2 / 6, rel=1e-3
    )
