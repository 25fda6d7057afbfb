"""A made-up language with topics and word order, and an arena whose models write it."""

from random import Random

import numpy as np
import polars as pl

from autoeval.data.conversations import exchange, text_columns
from tests.support.text_arenas import strengths

_LINKS = ["is the", "of a", "and then", "can be", "with some", "has no", "in each", "will not"]
_LINKS += ["for all", "by which", "from this", "so that", "may have", "as well", "at most"]


def _word(random):
    return "".join(random.choice("bdfgklmnprstvz") + random.choice("aeiou") for _ in range(4))


def topic(number):
    random = Random(number)
    return [_word(random) for _ in range(12)]


def question(number):
    return f"What about {' and '.join(topic(number)[:4])}?"


def essay(number, random, sentences=9):
    words = topic(number)

    def sentence():
        pairs = (f"{random.choice(words)} {random.choice(_LINKS)}" for _ in range(4))
        return f"{' '.join(pairs)} {random.choice(words)}.".capitalize()

    return " ".join(sentence() for _ in range(sentences))


def essays(size=100, seed=0, sentences=9):
    """The prompts, and one model's answers."""
    random = Random(seed)
    return [question(at) for at in range(size)], [
        essay(at, random, sentences) for at in range(size)
    ]


def facing(prompts, answers, opponents):
    sides = (list(map(exchange, prompts, side)) for side in (answers, opponents))
    return text_columns(*sides)


def prose_votes(size=1200, prompts=100, models=None):
    """People mostly prefer the longer answer, and stronger models write more."""
    random, noise, models, rows = Random(0), np.random.default_rng(0), models or strengths(), []
    for number in range(size):
        a, b = random.sample(list(models), 2)
        sizes = [max(3, round(8 + 2 * (models[one] + noise.gumbel()))) for one in (a, b)]
        winner = ["tie", "model_a", "model_b"][np.sign(sizes[0] - sizes[1])]
        answers = (essay(number % prompts, random, sentences) for sentences in sizes)
        rows.append((a, b, winner, question(number % prompts), *answers))
    columns = ["model_a", "model_b", "winner", "prompt", "response_a", "response_b"]
    return pl.DataFrame(rows, columns, orient="row")
