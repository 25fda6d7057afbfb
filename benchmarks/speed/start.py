"""How long `autoeval --help` takes, and the slowest command's own help, as whole processes."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.speed import Row
from pipelines.cli import COMMANDS

_LIMIT, _RUNS = 0.5, 5


def _seconds(*arguments: str) -> float:
    command = [Path(sys.executable).with_name("autoeval"), *arguments, "--help"]
    times = []
    for _ in range(_RUNS):
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        times.append(time.perf_counter() - start)
        if "Usage: autoeval" not in done.stdout:
            raise SystemExit(f"{command} printed no help.")
    return median(times)


def rows(data: Path) -> Iterator[Row]:
    slowest, name = max((_seconds(command.__name__), command.__name__) for command in COMMANDS)
    for work, seconds in (
        ("autoeval --help", _seconds()),
        (f"autoeval {name} --help, the slowest command", slowest),
    ):
        reach = f"under {_LIMIT} s"
        yield Row(work, f"{seconds:.2f} s", "none", _LIMIT / seconds, reach, seconds < _LIMIT)
