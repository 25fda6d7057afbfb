"""How often the headline interval holds a new model's planted score, on simulated arenas.

    python -m benchmarks.coverage [RUNS]

Each run draws a board, human votes and a judge's verdicts, and places new models with the functions
that `rank` calls.
"""

import sys
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from autoeval.boards.board import as_arrays
from autoeval.boards.families import Families
from autoeval.boards.incumbents import rate_incumbents
from autoeval.judges.baselines import ColumnJudge
from autoeval.method.calibrate import build_reference
from autoeval.method.checks import calibration_doubts
from autoeval.method.gaps import gap_between, has_gaps, shortlist
from autoeval.method.judge_scores import judge_incumbents
from autoeval.method.likeness import Likeness
from autoeval.method.losses import Losses
from autoeval.method.run import Run
from autoeval.method.score import score
from autoeval.rating import MEAN_SCORE, POINTS_PER_LOGIT
from autoeval.rating.variogram import Variogram
from autoeval.runtime.spend import Meter
from autoeval.runtime.store import Store
from data_schemas.placement import PlacementSettings
from data_schemas.tables import OUTCOME
from pipelines.reports.tables import table

SPREAD = 0.6  # of the models' strengths, in logits
VOTES_A_MODEL = 1000
SAMPLES = 200


class Case(NamedTuple):
    slope: float = 1.0  # of the judge's logit on the true one
    bias: float = 0.2  # its lasting error about a model, in true logits
    noise: float = 1.0  # its error about one battle, likewise
    blind: bool = False
    prompts: int | None = None  # a target answers only this many, each with its own luck


CASES = {
    "biased": Case(bias=0.35),
    "flat": Case(slope=0.2),
    "sharp": Case(slope=4.0),
    "random": Case(bias=0.0, blind=True),
    "repeated prompts": Case(prompts=20),
}


class Outcome(NamedTuple):
    """Whether each interval held the planted value."""

    typical: bool
    strongest: bool  # a target above every incumbent
    strongest_or_untrusted: bool
    gap: float  # between two typical targets; NaN, like the next two, where the judge has no say
    p_best: float  # of the one that was put first
    was_best: float


def run(seed: int, size: int, cases: dict[str, Case]) -> dict[str, Outcome]:
    random = np.random.default_rng([seed, size])
    strength = random.normal(0, SPREAD, size + 3)
    strength[-1] = strength[:size].max() + SPREAD / 2
    truth = MEAN_SCORE + POINTS_PER_LOGIT * (strength - strength[:size].mean())
    names = pl.Series([f"m{number}" for number in range(size + 3)])

    # A row stands for many votes, which keeps 60 models quick.
    a, b = np.triu_indices(size, 1)
    count = -(-VOTES_A_MODEL * size // (2 * len(a)))
    wins = random.binomial(count, expit(strength[a] - strength[b]))
    votes = pl.DataFrame(
        {
            "model_a": names.gather(np.tile(a, 2)),
            "model_b": names.gather(np.tile(b, 2)),
            "outcome": pl.Series(np.repeat(["a", "b"], len(a)), dtype=OUTCOME),
            "p_a": np.repeat([1.0, 0.0], len(a)),
            "count": np.r_[wins, count - wins],
        }
    ).filter(pl.col("count") > 0)
    # The headline clusters by prompt regardless; this only spares the recipe's fit the work.
    settings = PlacementSettings(rating={"cluster": "none"})
    incumbents = rate_incumbents(votes, settings)

    held = {}
    for label, case in cases.items():
        seen = strength * (not case.blind) + random.normal(0, case.bias, size + 3)
        luck = random.normal(0, 0.8, (size + 3, 10 * (case.prompts or 0)))
        judged = _judged(random, case, seen, luck, names)
        first = random.integers(size, size=size * 200)
        pool = judged(first, (first + random.integers(1, size, size=len(first))) % size, 10)
        with Store() as store:
            pool = pool.rename({"vote": "verdict"})
            judge_scores = judge_incumbents(
                incumbents,
                pool,
                ColumnJudge(""),
                None,
                Run(store, Meter()),
                samples=SAMPLES,
                seed=0,
            )
        reference = build_reference(incumbents, judge_scores, Families())
        opponents, placed = random.integers(size, size=SAMPLES), {}
        for target in range(size, size + 3):
            soft_votes = judged(np.full(SAMPLES, target), opponents, 1)
            placed[str(target)] = score(
                soft_votes,
                Losses.among(soft_votes, soft_votes),
                votes.clear(),
                reference,
                incumbents.ratings,
            )
        _, low, high = as_arrays(found.headline for found in placed.values())
        first_held, _, strongest_held = (low <= truth[size:]) & (truth[size:] <= high)
        del placed[str(size + 2)]
        untrusted, pair = any(calibration_doubts("new", reference)), [np.nan] * 3
        if not untrusted and all(map(has_gaps, placed.values())):
            order = tuple(sorted(placed, key=lambda name: -placed[name].headline.score))
            unrelated = gap_between(*map(placed.get, order), Likeness(), Variogram())
            compared = shortlist({order: unrelated}, 1)
            (gap,) = compared.gaps
            true_gap = truth[int(gap.better)] - truth[int(gap.worse)]
            pair = [gap.low <= true_gap <= gap.high, compared.candidates[0].p_best, true_gap > 0]
        held[label] = Outcome(first_held, strongest_held, strongest_held or untrusted, *pair)
    return held


def _judged(random, case, seen, luck, names):
    """Targets meet the same prompts and the same answers, and so share half of their noise."""
    opponents_noise = random.normal(0, case.noise / 2**0.5, len(seen) * 200)
    prompts = random.random(len(opponents_noise))

    def judged(a, b, prompt_sets):
        size = len(a)
        gap = (
            seen[a] - seen[b] + random.normal(0, case.noise / 2**0.5, size) - opponents_noise[:size]
        )
        prompt = np.arange(size)
        if case.prompts:
            prompt = (prompts[:size] * case.prompts * prompt_sets).astype(int)
            gap += luck[a, prompt] - luck[b, prompt]
        return pl.DataFrame(
            {
                "model_a": names.gather(a),
                "model_b": names.gather(b),
                "count": 1,
                "prompt_id": pl.Series(prompt).cast(pl.String),
                "vote": expit(case.slope * gap),
            }
        )

    return judged


def main(runs: int) -> None:
    rows, outcomes = [], []
    for size in (7, 20, 60):
        results = [run(seed, size, CASES) for seed in range(runs)]
        for label in CASES:
            outcomes += [result[label] for result in results]
            shares = np.nanmean([outcome[:4] for outcome in outcomes[-runs:]], axis=0)
            rows.append([label, size, *(f"{share:.1%}" for share in shares)])
    print(f"Coverage of the 95% interval, {runs} simulated arenas a row.\n")
    targets = ["typical target", "above every incumbent", "that, or untrusted"]
    print(table(["judge", "incumbents", *targets, "gap"], rows))

    p_best, was_best = np.array([one[4:] for one in outcomes if not np.isnan(one.gap)]).T
    band = np.digitize(p_best, [0.6, 0.7, 0.8, 0.9, 0.99])
    rows = [
        [f"{p_best[band == at].mean():.1%}", f"{was_best[band == at].mean():.1%}", sum(band == at)]
        for at in np.unique(band)
    ]
    print(f"\n{table(['P(best) given', 'was best', 'cases'], rows)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
