"""python -m benchmarks.speed DATA_FOLDER CASE..."""

import sys
from importlib import import_module
from pathlib import Path

data, *cases = sys.argv[1:]
print("work | AutoEval | peer | ratio | reach")
for case in cases:
    for row in import_module(f"benchmarks.speed.{case}").rows(Path(data)):
        verdict = row.reach if row.met else f"{row.reach}: MISSED"
        print(f"{row.work} | {row.ours} | {row.peer} | {row.ratio:.2f} | {verdict}", flush=True)
