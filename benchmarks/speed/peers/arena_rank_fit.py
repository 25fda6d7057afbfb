"""arena-rank's scores and intervals for a Parquet file, and how long a warm fit takes.

    python arena_rank_fit.py VOTES REWEIGHT TIMED_RUNS FEATURE...

At its default tolerances arena-rank stops further than 0.01 points from its own optimum. So the
results come from a first fit with tight ones, and the times from later fits with the defaults.
"""

import json
import sys
from time import perf_counter

import numpy as np
import pandas as pd
from arena_rank.models.bradley_terry import BradleyTerry
from arena_rank.models.contextual_bradley_terry import ContextualBradleyTerry
from arena_rank.utils.data_utils import ContextualPairDataset, PairDataset

path, reweight, runs, *features = sys.argv[1:]
table = pd.read_parquet(path)
outcomes = {"outcome_map": float} if pd.api.types.is_numeric_dtype(table["winner"]) else {}


def fit(**tolerances: float) -> dict[str, list]:
    if features:
        votes = ContextualPairDataset.from_pandas(table, features, **outcomes)
        model = ContextualBradleyTerry(len(votes.competitors), len(features), **tolerances)
    else:
        votes = PairDataset.from_pandas(table, reweighted=reweight == "True", **outcomes)
        model = BradleyTerry(len(votes.competitors), **tolerances)
    result = model.compute_ratings_and_cis(votes)
    return {key: np.asarray(value).tolist() for key, value in result.items()}


result, seconds = fit(ftol=0, gtol=1e-11), []
for _ in range(int(runs)):
    start = perf_counter()
    fit()
    seconds.append(perf_counter() - start)
print(json.dumps(result | {"seconds": seconds}))
