"""One judge's votes, on this tree or a release: local_judge.py BATTLES JUDGE SETTINGS

The first battle is left out of the time: it loads the model, and checks its confidence.
"""

import json
import sys
import time

import polars as pl

from autoeval.judges.opening import open_judge
from autoeval.judges.reward import Store  # its own module has moved since the release
from data_schemas.judges import JudgeSettings

battles = pl.read_parquet(sys.argv[1])
judge = open_judge(sys.argv[2], settings=JudgeSettings.model_validate_json(sys.argv[3]))
judge.vote(battles.head(1), Store())
started = time.perf_counter(), time.process_time()
voted = judge.vote(battles.slice(1), Store())
result = {
    "seconds": time.perf_counter() - started[0],
    "cpu_seconds": time.process_time() - started[1],
    "values": voted.select(pl.col("^(vote|reward_a|reward_b)$")).rows(),
    "identity": judge.identity,
}
print(json.dumps(result))
