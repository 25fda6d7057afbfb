"""AutoEval and its peers on the same input. Each module's `rows` checks that the two agree."""

import json
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[2]


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    ratio: float
    reach: str
    met: bool


def run_peer(environment: str, script: str, *arguments: object) -> Any:
    """Runs a script of `peers/` in the peer's environment. Its last line is its result, as JSON."""
    command = [ROOT / environment / "bin/python", Path(__file__).parent / "peers" / script]
    done = subprocess.run(
        [*command, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def require_agreement(what: str, gap: float, tolerance: float) -> None:
    if not gap <= tolerance:
        raise SystemExit(f"{what} differ from the peer's by {gap:.3g}, over {tolerance:g}.")
    print(f"  {what} agree within {gap:.2g}", flush=True)
