"""A costly judge is asked for as long as that narrows the interval."""

from itertools import count

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from scipy.special import expit

import pipelines
from autoeval.boards.incumbents import rate_incumbents
from autoeval.data.battles import exchange_texts
from autoeval.data.readers import load_votes
from autoeval.judges.base import Judge
from autoeval.method.arena import Arena
from autoeval.method.judge_scores import judge_incumbents
from autoeval.method.run import Run
from autoeval.rating.line import Signal, fit_line
from autoeval.runtime.hashing import lottery
from autoeval.runtime.spend import Meter
from autoeval.runtime.store import Store
from data_schemas import PackSettings, RankSettings
from tests.support.text_arenas import reseated, saved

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


class TossesCoins(Judge):
    """Of pairs, and right on average. Each response is its model's strength."""

    costly, asked = True, 0

    def vote(self, battles, store, account=None):
        a, b = (exchange_texts(battles[f"conversation_{seat}"])["response"] for seat in "ab")
        gap = (a.cast(float) - b.cast(float)).to_numpy()
        luck = lottery(battles["battle"].to_numpy())
        self.asked = battles["battle"].n_unique()
        return battles.with_columns(vote=(np.where(gap > 0, luck, 1 - luck) < expit(gap)) * 1.0)


def test_a_noisy_judge_of_pairs_goes_on_after_it_has_seen_every_answer():
    votes = arena(bias=0, noise=0).with_columns(prompt=pl.format("Q{}", pl.row_index() % 40))
    settings, judge = PackSettings(), TossesCoins("coins", {})
    voted = Arena.of(load_votes(votes).table(), settings.rating)
    incumbents, asked = rate_incumbents(voted.votes, settings), []
    for samples in (0, 500):
        run = Run(Store(), Meter())
        judge_incumbents(incumbents, voted.pool, judge, None, run, samples=samples, seed=0)
        asked.append(judge.asked)
    assert asked[0] > 0.7 * asked[1]


def test_a_pack_says_that_it_fixes_the_calibration(pack, tmp_path):
    pack(votes := arena(bias=1, noise=0.5).head(600))
    answers = votes.select("prompt", response="response_a")
    target = {"model": f"file:{saved(answers, tmp_path / 'new.parquet')}"}
    settings = RankSettings(targets=[target], judge=Reads(), calibration_samples=500, samples=30)
    ranking = pipelines.rank(tmp_path / "pack0", settings, tmp_path / "ranked")
    assert ranking.settings.calibration_samples == 0
    assert any("fixes its calibration" in warning for warning in ranking.warnings)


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
