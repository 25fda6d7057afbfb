"""Simulated battles with text, whose planted truth can be read from the words."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from autoeval.data.conversations import text_of
from autoeval.judges.base import TrainingData
from autoeval.judges.reward import RewardJudge
from autoeval.judges.scorer import Scorer, Scores
from autoeval.rating import POINTS_PER_LOGIT

START = datetime(2025, 1, 1)
WORDS = 12


def strengths(size=8):
    return {f"m{index}": strength for index, strength in enumerate(np.linspace(-1, 1, size))}


def points(strength):
    return 1000 + POINTS_PER_LOGIT * strength


def by_length(random, strength):
    """With Gumbel noise, "the longer answer wins" is exactly Bradley-Terry: a perfect judge."""
    return "x" * max(1, round(200 + 40 * (strength + random.gumbel())))


def by_words(random, strength):
    """A response of fixed length whose quality is how many of its words are "good"."""
    good = random.random(WORDS) < 1 / (1 + np.exp(-0.7 * strength))
    return " ".join(np.where(good, "good", "poor"))


def word_quality(response):
    return 0.5 * (response.split().count("good") - WORDS / 2)


def outcome_chances(reward_a, reward_b, tie=-np.inf, both_bad=-np.inf):
    odds = np.exp([reward_a, reward_b, tie + (reward_a + reward_b) / 2, both_bad])
    return odds / odds.sum()


def battles(size=2000, seed=0, models=None, respond=by_words, quality=word_quality, **offsets):
    """One battle an hour, each on its own prompt. Voters follow `quality`, with noise."""
    random, models = np.random.default_rng(seed), models or strengths()
    rows = []
    for number in range(size):
        a, b = random.choice(list(models), 2, replace=False).tolist()
        response_a, response_b = respond(random, models[a]), respond(random, models[b])
        if respond is by_length:
            winner = ["tie", "model_a", "model_b"][np.sign(len(response_a) - len(response_b))]
        else:
            chances = outcome_chances(quality(response_a), quality(response_b), **offsets)
            winner = str(random.choice(["model_a", "model_b", "tie", "both_bad"], p=chances))
        rows.append(
            {
                "model_a": a,
                "model_b": b,
                "winner": winner,
                "prompt": f"Question {seed}-{number}?",
                "response_a": response_a,
                "response_b": response_b,
                "timestamp": START + timedelta(hours=number),
            }
        )
    return pl.DataFrame(rows)


def answers(votes, strength, respond=by_words, seed=1):
    random, prompts = np.random.default_rng(seed), votes["prompt"].unique(maintain_order=True)
    return pl.DataFrame(
        {"prompt": prompts, "response": [respond(random, strength) for _ in prompts]}
    )


def reseated(votes, seed=0):
    """The same votes in another order, about half of them with the seats swapped."""
    swapped = votes.rename(
        lambda name: name[:-1] + "ba"[name[-1] == "b"] if name[-2:] in ("_a", "_b") else name
    ).with_columns(pl.col("^(winner|judge)$").replace({"model_a": "model_b", "model_b": "model_a"}))
    swap = pl.Series(np.random.default_rng(seed).random(votes.height) < 0.5)
    mixed = pl.concat([votes.filter(~swap), swapped.select(votes.columns).filter(swap)])
    return mixed.sample(fraction=1, shuffle=True, seed=seed)


def saved(table, path):
    table.write_parquet(path)
    return str(path)


class PlantedScorer(Scorer):
    """Reads the planted quality, and counts its work."""

    def __init__(self, quality=word_quality, costly=False):
        self.quality, self.costly, self.scored = quality, costly, 0

    def score(self, conversations):
        self.scored += len(conversations)
        rewards = np.array([self.quality(text_of(turns[-1])) for turns in conversations], float)
        return Scores(rewards, np.zeros(len(rewards), bool))


def planted_judge(training_data=None, costly=False):
    return RewardJudge("planted", PlantedScorer(costly=costly), {}, training_data or TrainingData())
