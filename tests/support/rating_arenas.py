"""Simulated votes with planted strengths."""

import numpy as np
from scipy.special import expit

from autoeval.rating.bradley_terry import Votes


def names(size):
    return tuple(f"m{index:02}" for index in range(size))


def seats(random, size, rows):
    a = random.randint(size, size=rows)
    return a, (a + random.randint(1, size, size=rows)) % size


def cast(random, p, ties=0.35):
    """Hard votes whose mean is p, with this share of ties between equal models."""
    tie = ties * 2 * np.minimum(p, 1 - p)
    draw = random.random_sample(len(p))
    return np.where(draw < tie, 0.5, draw < p + tie / 2)


def arena(seed=0, size=6, rows=1500, prompts=None, style=None, soft=False):
    """Votes and the strengths behind them. `style` is the logit per unit of each gap."""
    random = np.random.RandomState(seed)  # its stream never changes, so results can be frozen
    strengths = np.linspace(-0.8, 0.8, size)
    a, b = seats(random, size, rows)
    logits, gaps = strengths[a] - strengths[b], None
    if style is not None:
        habits = random.normal(0, 0.3, (size, len(style)))
        gaps = np.tanh(habits[a] - habits[b] + random.normal(0.1, 0.5, (rows, len(style))))
        logits = logits + gaps @ style
    p_a = expit(logits + random.normal(0, 0.5, rows)) if soft else cast(random, expit(logits))
    cluster = None if prompts is None else random.randint(prompts, size=rows)
    return Votes(names(size), a, b, p_a, np.ones(rows, dtype=int), cluster, gaps), strengths


def extended(votes, *rows):
    """Adds rows of (model, model, p_a, count), in no cluster and with no gap in style."""
    a, b, p_a, count = zip(*rows, strict=True)
    models = tuple(dict.fromkeys((*votes.models, *a, *b)))
    return Votes(
        models,
        np.append(votes.a, [models.index(model) for model in a]),
        np.append(votes.b, [models.index(model) for model in b]),
        np.append(votes.p_a, p_a),
        np.append(votes.count, count),
        None if votes.cluster is None else np.append(votes.cluster, [-1] * len(rows)),
        None if votes.style is None else np.pad(votes.style, ((0, len(rows)), (0, 0))),
    )


def votes_of(*rows):
    nothing = np.array([], dtype=int)
    return extended(Votes((), nothing, nothing, np.array([]), nothing), *rows)


def table(ratings):
    return np.array([ratings.scores, ratings.low, ratings.high])


def half_widths(ratings):
    return (ratings.high - ratings.low) / 2
