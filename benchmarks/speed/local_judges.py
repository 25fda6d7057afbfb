"""The judges llm: and dpo: against those of release 0.1.0, on real battles."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed import ROOT, Row, require_agreement
from benchmarks.speed.commands import RELEASE, run_python
from benchmarks.speed.reward_model import BACKBONE, decisive_battles

SCRIPT = Path(__file__).parent / "peers/local_judge.py"
# The kind, its settings, battles, the reach, and the tolerance. dpo: sums hundreds of terms.
CASES = (
    ("llm", {"readout": "verdict"}, 24, 2, 1e-3),
    ("llm", {"readout": "verdict_ab"}, 8, 2, 1e-3),
    ("dpo", {"reference_free": "sum"}, 12, 1, 1e-2),
)


def rows(data: Path) -> Iterator[Row]:
    for kind, settings, count, reach, tolerance in CASES:
        with TemporaryDirectory() as scratch:
            decisive_battles(data, count + 1).write_parquet(file := Path(scratch) / "in.parquet")
            arguments = SCRIPT, file, f"{kind}:{BACKBONE}", json.dumps(settings)
            ours, theirs = (json.loads(run_python(*arguments, tree=t)[1]) for t in (ROOT, RELEASE))
        gap = np.abs(np.subtract(ours["values"], theirs["values"])).max()
        require_agreement("rewards and votes", gap, tolerance)
        if ours["identity"] != theirs["identity"]:
            raise SystemExit(f"What the release stored for {kind}: would not be found again.")
        times = (
            f"{run['seconds']:.1f} s ({run['cpu_seconds']:.1f} CPU s)" for run in (ours, theirs)
        )
        work = f"{kind}: {', '.join(settings.values())}, {count} battles"
        ratio = theirs["seconds"] / ours["seconds"]
        yield Row(work, *times, ratio, f"{reach}x", ratio >= reach)
