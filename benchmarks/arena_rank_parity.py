"""Compares `arena_exact` with Arena's own package on the same votes and style features.

    python benchmarks/arena_rank_parity.py VOTES... --peer PYTHON

PYTHON belongs to an environment that has arena-rank, which pins its own NumPy and JAX.
Exits 1 if a score or a bound differs by more than 0.01 points.
"""

import argparse
import json
import subprocess
import sys

import numpy as np

from autoeval.board import to_votes
from autoeval.rating.bradley_terry import Votes
from autoeval.rating.ratings import rate
from autoeval.readers import read_battles
from data_schemas.board import RatingSettings

TOLERANCE = 0.01
CASES = {
    "plain": RatingSettings(arena_exact=True),
    "reweighted": RatingSettings(arena_exact=True, reweight=True),
    "style": RatingSettings(arena_exact=True, style_control=True),
    "style, length only": RatingSettings(
        arena_exact=True, style_control=True, style_features=("length",)
    ),
}

# At its default tolerances arena-rank stops further than 0.01 points from its own optimum.
PEER = """
import json, sys
import pandas as pd
from arena_rank.models.bradley_terry import BradleyTerry
from arena_rank.models.contextual_bradley_terry import ContextualBradleyTerry
from arena_rank.utils.data_utils import ContextualPairDataset, PairDataset

job = json.load(sys.stdin)
table, features = pd.DataFrame(job["columns"]), job["features"]
if features:
    votes = ContextualPairDataset.from_pandas(table, features, outcome_map=float)
    model = ContextualBradleyTerry(len(votes.competitors), len(features), ftol=0, gtol=1e-11)
else:
    votes = PairDataset.from_pandas(table, outcome_map=float, reweighted=job["reweight"])
    model = BradleyTerry(len(votes.competitors), ftol=0, gtol=1e-11)
result = model.compute_ratings_and_cis(votes)
names = result.pop("competitors")
print(json.dumps({"models": list(names)} | {key: value.tolist() for key, value in result.items()}))
"""


def ask_peer(python: str, votes: Votes, settings: RatingSettings) -> dict[str, list]:
    votes = votes.take(np.repeat(np.arange(len(votes.a)), votes.count))
    names = np.array(votes.models)
    columns = {"model_a": names[votes.a], "model_b": names[votes.b], "winner": votes.p_a}
    features = settings.style_features if settings.style_control else ()
    columns |= {feature: votes.style[:, index] for index, feature in enumerate(features)}
    job = {
        "columns": {name: column.tolist() for name, column in columns.items()},
        "features": features,
        "reweight": settings.reweight,
    }
    done = subprocess.run(
        [python, "-c", PEER], input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("votes", nargs="+", help="battles with text")
    parser.add_argument("--peer", required=True, help="a Python that can import arena_rank")
    arguments = parser.parse_args()
    battles = read_battles(arguments.votes)

    print(f"{'largest gap in points':<22}{'score':>10}{'low':>10}{'high':>10}")
    agree = True
    for name, settings in CASES.items():
        votes = to_votes(battles, settings)
        ours, theirs = rate(votes, settings), ask_peer(arguments.peer, votes, settings)
        order = [theirs["models"].index(model) for model in ours.models]
        expected = np.array([theirs[key] for key in ("ratings", "rating_lower", "rating_upper")])
        gaps = np.abs(expected[:, order] - [ours.scores, ours.low, ours.high]).max(axis=1)
        print(f"{name:<22}" + "".join(f"{gap:>10.6f}" for gap in gaps))
        agree &= bool(gaps.max() <= TOLERANCE)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
