"""A costly judge is asked for as long as that narrows the interval."""

from itertools import count

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from scipy.special import expit

import pipelines
from autoeval.rating.line import Signal, fit_line
from data_schemas import PackSettings
from tests.support.text_arenas import reseated

MODELS, VOTES = 10, 3000
STRENGTHS = np.linspace(-1, 1, MODELS)
BIASES = np.resize([0.35, -0.35], MODELS)


class Reads:
    """Each response opens with its reward."""

    version = "1"

    def __call__(self, chats):
        return [float(max(chat[-1]["content"].split(), key=len)) for chat in chats]


def responses(rewards):
    return [f"{reward:.8f}" for reward in rewards]


def arena(bias, noise):
    random = np.random.default_rng(0)
    a = random.integers(MODELS, size=VOTES)
    b = (a + random.integers(1, MODELS, size=VOTES)) % MODELS
    a_wins = random.random(VOTES) < expit(STRENGTHS[a] - STRENGTHS[b])
    table = {"winner": np.where(a_wins, "model_a", "model_b")}
    table["prompt"] = [f"Question {number}?" for number in range(VOTES)]
    for seat, models in (("a", a), ("b", b)):
        table[f"model_{seat}"] = [f"{chr(97 + model)}-model" for model in models]
        seen = STRENGTHS[models] + bias * BIASES[models] + random.normal(0, noise, VOTES)
        table[f"response_{seat}"] = responses(seen)
    return pl.DataFrame(table)


@pytest.fixture
def pack(tmp_path):
    numbers = count()

    def packed(votes, work=None, **settings):
        out, asked = tmp_path / f"pack{next(numbers)}", PackSettings(judge=Reads(), **settings)
        return pipelines.pack(votes, out, asked, work or out.with_suffix(".work"))

    return packed


def calls(result):
    return result.usage["calibration"].requests


def test_a_steadily_wrong_judge_is_asked_little_and_a_noisy_one_much(pack):
    votes = arena(bias=1, noise=0.5)
    chosen, whole = pack(votes), pack(votes, calibration_samples=500)
    assert calls(chosen) < calls(whole) / 3
    assert chosen.calibration.residual_sd == pytest.approx(whole.calibration.residual_sd, rel=0.1)
    assert calls(pack(arena(bias=0, noise=3))) > calls(whole) / 2
    again = pack(reseated(votes))
    assert calls(again) == calls(chosen)
    assert again.calibration.slope == pytest.approx(chosen.calibration.slope)


def test_a_dry_run_counts_the_most_and_then_nothing(pack, tmp_path):
    votes, work = arena(bias=1, noise=1.5), tmp_path / "work"
    planned = pipelines.dry_run(votes, PackSettings(judge=Reads()), work)
    assert 0 < calls(pack(votes, work)) < calls(planned)
    assert calls(pipelines.dry_run(votes, PackSettings(judge=Reads()), work)) == 0


def test_recorded_answers_are_judged_on_the_same_few_prompts(pack, tmp_path):
    models, prompts = np.divmod(np.arange(MODELS * 300), 300)
    seen = (STRENGTHS + BIASES)[models] + np.random.default_rng(1).normal(0, 0.5, len(models))
    answers = {
        "model": [f"{chr(97 + model)}-model" for model in models],
        "prompt": [f"Task {number}" for number in prompts],
        "response": responses(seen),
    }
    pl.DataFrame(answers).write_parquet(file := tmp_path / "answers.parquet")
    result = pack(arena(1, 1), answers=str(file))
    controls = sum(control.battles for control in result.survey.controls)
    assert MODELS * 60 <= calls(result) <= MODELS * 60 + 2 * controls


def test_a_sample_too_small_to_calibrate_on_is_refused():
    with pytest.raises(ValidationError, match="20 or more, or 0"):
        PackSettings(calibration_samples=19)


def test_a_fully_sampled_target_is_not_charged_for_the_incumbents_noise():
    random, found = np.random.default_rng(0), []
    for _ in range(600):
        human = random.normal(0, 100, 41)
        judged = human + random.normal(0, 40, 41) + random.normal(0, [20] * 40 + [5])
        line = fit_line(judged[:40], human[:40], np.ones(40), sampling_variance=20**2)
        before, after = (
            one.predict(Signal(judged[40], 5**2))
            for one in (line, line.without_sampling(1 - 5**2 / 20**2))
        )
        found.append((abs(after.centre - human[40]) < after.half_width, after.scale / before.scale))
    coverage, scale = np.mean(found, axis=0)
    assert 0.93 < coverage < 0.98
    assert scale == pytest.approx(0.9, abs=0.03)
