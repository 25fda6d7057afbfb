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

from autoeval.arena import Arena
from autoeval.judges.baselines import ColumnJudge
from autoeval.placement import place
from autoeval.rating.bradley_terry import MEAN_SCORE, POINTS_PER_LOGIT
from autoeval.reference import build_reference, rate_incumbents
from autoeval.store import Store
from data_schemas.placement import PlacementSettings
from data_schemas.tables import OUTCOME
from pipelines.reports import table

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


def run(seed: int, size: int, cases: dict[str, Case]) -> dict[str, tuple[bool, bool]]:
    """For each case, whether the interval holds a typical target, and one above every incumbent."""
    random = np.random.default_rng([seed, size])
    strength = random.normal(0, SPREAD, size + 2)
    strength[-1] = strength[:size].max() + SPREAD / 2
    truth = MEAN_SCORE + POINTS_PER_LOGIT * (strength - strength[:size].mean())
    names = pl.Series([f"m{number}" for number in range(size + 2)])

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
    settings = PlacementSettings()
    incumbents = rate_incumbents(votes, settings)

    held = {}
    for label, case in cases.items():
        seen = strength * (not case.blind) + random.normal(0, case.bias, size + 2)
        luck = random.normal(0, 0.8, (size + 2, 10 * (case.prompts or 0)))
        judged = _judged(random, case, seen, luck, names)
        first = random.integers(size, size=size * 200)
        pool = judged(first, (first + random.integers(1, size, size=len(first))) % size, 10)
        with Store() as store:
            arena = Arena(votes, pool.rename({"vote": "verdict"}))
            reference = build_reference(incumbents, arena, ColumnJudge(""), None, settings, store)
        results = []
        for target in (size, size + 1):
            duels = judged(np.full(SAMPLES, target), random.integers(size, size=SAMPLES), 1)
            found = place(reference, duels, votes.clear(), incumbents.board.ratings, settings)
            results.append(bool(found.headline.low <= truth[target] <= found.headline.high))
        held[label] = tuple(results)
    return held


def _judged(random, case, seen, luck, names):
    def judged(a, b, prompt_sets):
        gap = seen[a] - seen[b] + random.normal(0, case.noise, len(a))
        columns = {"model_a": names.gather(a), "model_b": names.gather(b), "count": 1}
        if case.prompts:
            prompt = random.integers(case.prompts * prompt_sets, size=len(a))
            gap += luck[a, prompt] - luck[b, prompt]
            columns["prompt_id"] = pl.Series(prompt).cast(pl.String)
        return pl.DataFrame(columns | {"vote": expit(case.slope * gap)})

    return judged


def main(runs: int) -> None:
    rows = []
    for size in (7, 20, 60):
        results = [run(seed, size, CASES) for seed in range(runs)]
        for label in CASES:
            typical, strongest = np.mean([result[label] for result in results], axis=0)
            rows.append([label, size, f"{typical:.1%}", f"{strongest:.1%}"])
    print(f"Coverage of the 95% interval, {runs} simulated arenas a row.\n")
    print(table(["judge", "incumbents", "typical target", "above every incumbent"], rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
