"""How often the 95% interval holds a planted score. Run with -s to see the figures."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from autoeval.rating import POINTS_PER_LOGIT
from autoeval.rating.bradley_terry import Votes
from autoeval.rating.ratings import rate
from data_schemas.board import RatingSettings
from tests.support.rating_arenas import arena, cast, half_widths, names, seats

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(30)


def newcomer(count, prompts=None, soft=False):
    """A model with few votes on a well-voted board. On each prompt it is better or worse."""

    def simulate(seed):
        random = np.random.RandomState(seed)
        strengths = np.append(np.linspace(-0.5, 0.5, 6), 0.3)
        a, b = np.triu_indices(6, 1)
        p_a = expit(strengths[a] - strengths[b])
        opponents = random.randint(6, size=count)
        prompt = np.arange(count) % (prompts or count)
        p = expit(0.3 - strengths[opponents])
        if prompts or soft:
            p = p + np.minimum(p, 1 - p) * random.uniform(-0.7, 0.7, count)[prompt]
        votes = Votes(
            names(7),
            np.append(a, np.full(count, 6)),
            np.append(b, opponents),
            np.append(p_a, p if soft else cast(random, p)),
            np.append(np.full(len(a), 10_000), np.ones(count, dtype=int)),
            np.append(np.full(len(a), -1), prompt) if prompts else None,
        )
        return votes, strengths, [6]

    return simulate


def shared_prompts(prompts, effect, size=12, rows=2000):
    """Every model answers the same prompts, each better or worse by `effect` logits."""

    def simulate(seed):
        random = np.random.RandomState(seed)
        strengths = np.linspace(-0.8, 0.8, size)
        a, b = seats(random, size, rows)
        prompt = random.randint(prompts, size=rows)
        answers = strengths + random.normal(0, effect, (prompts, size))
        p_a = cast(random, expit(answers[prompt, a] - answers[prompt, b]))
        votes = Votes(names(size), a, b, p_a, np.ones(rows, dtype=int), prompt)

        # The truth is the board over all prompts, on which the effects flatten the gaps.
        a, b = np.triu_indices(size, 1)
        logits = (strengths[a] - strengths[b])[:, None] + 2**0.5 * effect * NODES
        p_a = expit(logits) @ NODE_WEIGHTS / NODE_WEIGHTS.sum()
        truth = rate(Votes(names(size), a, b, p_a, np.ones(len(a))), RatingSettings())
        return votes, truth.scores / POINTS_PER_LOGIT, range(size)

    return simulate


def whole_board(**options):
    return lambda seed: (*arena(seed, **options), range(options["size"]))


def coverage(simulate, settings, runs):
    held, widths = [], []
    for seed in range(runs):
        votes, strengths, watched = simulate(seed)
        ratings = rate(votes, settings)
        truth = 1000 + POINTS_PER_LOGIT * (strengths - strengths[ratings.rated].mean())
        held += list(((ratings.low <= truth) & (truth <= ratings.high))[watched])
        widths += list(half_widths(ratings)[watched])
    return np.mean(held), np.median(widths)


DEFAULT = RatingSettings()
STYLE = RatingSettings(style_control=True)
BOOTSTRAP = RatingSettings(ci="bootstrap")
EFFECTS = [0.8, 0.2, 0, 0.1]

# name: simulation, settings, runs, highest coverage allowed (a handful of votes cannot hit 95%)
CASES = {
    "newcomer, 1 vote": (newcomer(1), DEFAULT, 200, 1),
    "newcomer, 3 votes": (newcomer(3), DEFAULT, 400, 1),
    "newcomer, 10 votes": (newcomer(10), DEFAULT, 500, 0.99),
    "newcomer, 30 votes": (newcomer(30), DEFAULT, 500, 0.98),
    "newcomer, 10 soft votes": (newcomer(10, soft=True), DEFAULT, 400, 1),
    "newcomer, 100 soft votes": (newcomer(100, soft=True), DEFAULT, 500, 0.98),
    "newcomer, 100 votes on 1 prompt": (newcomer(100, prompts=1), DEFAULT, 200, 1),
    "newcomer, 100 votes on 4 prompts": (newcomer(100, prompts=4), DEFAULT, 300, 1),
    "12 models, 5 prompts": (shared_prompts(5, 1.0), DEFAULT, 100, 1),
    "12 models, 13 prompts": (shared_prompts(13, 1.0), DEFAULT, 100, 0.98),
    "12 models, 13 prompts that differ little": (shared_prompts(13, 0.3), DEFAULT, 100, 1),
    "12 models, 100 prompts": (shared_prompts(100, 1.0), DEFAULT, 100, 0.98),
    "20 models, 200 votes": (whole_board(size=20, rows=200), DEFAULT, 100, 0.98),
    "20 models, 5,000 votes": (whole_board(size=20, rows=5000), DEFAULT, 100, 0.97),
    "style, 8 models, 80 votes": (whole_board(size=8, rows=80, style=EFFECTS), STYLE, 150, 0.98),
    "style, 8 models, 2,000 votes": (
        whole_board(size=8, rows=2000, style=EFFECTS),
        STYLE,
        150,
        0.97,
    ),
    "bootstrap, 20 models, 2,000 votes": (whole_board(size=20, rows=2000), BOOTSTRAP, 50, 0.97),
    "bootstrap, 12 models, 13 prompts": (shared_prompts(13, 1.0), BOOTSTRAP, 50, 0.98),
}


@pytest.mark.parametrize("case", CASES)
def test_the_interval_holds_the_planted_score(case):
    simulate, settings, runs, most = CASES[case]
    share, width = coverage(simulate, settings, runs)
    print(f"\n| {case} | {runs} | {share:.1%} | {width:.0f} |", end="")
    assert 0.92 <= share <= most


def test_shared_prompts_need_their_clusters():
    def unclustered(seed):
        votes, strengths, watched = shared_prompts(13, 1.0)(seed)
        return replace(votes, cluster=None), strengths, watched

    share, width = coverage(unclustered, DEFAULT, 50)
    print(f"\n| 12 models, 13 prompts, not clustered | 50 | {share:.1%} | {width:.0f} |", end="")
    assert share < 0.7
