import numpy as np
import polars as pl
import pytest

from autoeval.method.gaps import GapEstimate
from autoeval.method.head_to_head import win_rate
from autoeval.method.verdict import Case, Rule, decide
from data_schemas.doubts import Doubt


def decided(centre, sampling=0.0, lasting=0.0, comparisons=1, doubts=(), baseline_doubts=()):
    """Each of the two parts is given as a standard deviation."""
    gap = GapEstimate(centre, sampling**2, lasting**2, freedom=1e9)
    ours, theirs = ([Doubt(kind=k, message="") for k in one] for one in (doubts, baseline_doubts))
    return decide(Case(gap, 100, False, True, [], ours, theirs), Rule(10, comparisons))


@pytest.mark.parametrize(
    ("centre", "deviation", "verdict"),
    [(5, 2, "same"), (-5, 2, "same"), (9, 2, "better"), (-9, 2, "worse"), (0, 6, "unclear")],
)
def test_within_the_margin_is_the_same_even_clear_of_zero(centre, deviation, verdict):
    assert decided(centre, deviation).verdict == verdict


def test_doubts_hold_back_a_verdict():
    assert decided(50, 5, doubts=["no_skill"]).verdict == "unclear"
    assert decided(50, 5, doubts=["loop"], baseline_doubts=["loop"]).verdict == "unclear"
    assert decided(0, 2, doubts=["padding"]).verdict == "unclear"
    assert decided(-50, 5, doubts=["loop"]).verdict == "worse"
    assert decided(-50, 5, baseline_doubts=["padding"]).verdict == "unclear"
    assert decided(50, 5, baseline_doubts=["padding"]).verdict == "better"
    assert decided(20, 20, doubts=["no_skill"]).prompts_needed is None


def test_an_unclear_verdict_says_how_many_prompts_would_settle_it():
    # 1.96^2 (5^2 + 20^2 / m) = 20^2 at m = 5.06, and 1.96^2 10^2 / m = 10^2 at m = 3.84.
    assert 506 <= decided(20, 20, 5).prompts_needed <= 540
    same = decided(0, 10)
    assert 384 <= same.prompts_needed <= 410
    assert same.reason.endswith("it is the same.")
    hopeless = decided(20, 20, 15)
    assert hopeless.prompts_needed is None
    assert "leaves 29 points either way" in hopeless.reason


def test_among_many_equal_targets_a_wrong_call_is_as_rare_as_for_one():
    centres = np.random.default_rng(0).normal(0, 30, (1000, 10))
    rates = []
    for rule in (Rule(10, 10), Rule(10, 1)):
        calls = [
            [rule.call(GapEstimate(c, 900, 0, 1e9)) != "unclear" for c in row] for row in centres
        ]
        rates.append(np.any(calls, axis=1).mean())
    assert rates == pytest.approx([0.05, 0.4], abs=0.03)
    assert decided(65, 30, comparisons=10).reason.startswith("Alone it would be better")


@pytest.mark.parametrize(("size", "chance"), [(10, 0.9), (30, 0.5), (200, 0.97)])
def test_the_win_rates_interval_holds(size, chance):
    held = []
    for votes in np.random.default_rng(0).random((400, size)) < chance:
        rate = win_rate(pl.DataFrame({"vote": votes.astype(float), "key_a": "a", "key_b": "b"}))
        held.append(rate.low <= chance <= rate.high)
    assert np.mean(held) >= 0.9
