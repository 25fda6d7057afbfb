"""The time and memory of a whole process, on this tree or on release 0.1.0."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.speed import ROOT

RELEASE = ROOT / ".release"  # `make bench` unpacks it

# A process's peak memory starts at its parent's, so a small one stands between.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:]).returncode
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"\\n{seconds} {used.ru_utime + used.ru_stime} {used.ru_maxrss * 1024 / 1e9}")
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} CPU s), {self.gigabytes:.2f} GB"


def run_python(
    *arguments: object, tree: Path = ROOT, folder: Path | None = None
) -> tuple[Cost, str]:
    """Runs Python in `folder` with the packages of `tree`, and gives what it printed."""
    command = [sys.executable, "-c", _METER, sys.executable, "-P", *map(str, arguments)]
    # An installed package has its bytecode, so both sides may keep theirs.
    environment = os.environ | {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command[5:])} failed:\n{done.stderr}")
    output, _, last = done.stdout.rstrip().rpartition("\n")
    return Cost(*map(float, last.split())), output


def run_command(
    *arguments: object, tree: Path = ROOT, folder: Path | None = None
) -> tuple[Cost, str]:
    return run_python("-m", "pipelines", *arguments, tree=tree, folder=folder)


def typical(costs: Iterable[Cost]) -> Cost:
    """The median times, and the most memory."""
    seconds, cpu_seconds, gigabytes = zip(*costs, strict=True)
    return Cost(median(seconds), median(cpu_seconds), max(gigabytes))
