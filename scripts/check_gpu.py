"""Runs each test of tests/gpu and prints a line for it: python -m scripts.check_gpu

Each gets a process of its own, as one CUDA error spoils all later calls of its process.
"""

import argparse
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from xml.etree import ElementTree

TESTS = "tests/gpu"
_PYTEST = (sys.executable, "-m", "pytest", "-m", "gpu", "-p", "no:cacheprovider", "-q")
_SECONDS = 900  # for one path: NCCL tends to hang where others would fail


def machine() -> str:
    import torch

    if not torch.cuda.is_available():
        sys.exit(
            f"Nothing was checked: torch {torch.__version__} of {sys.executable} finds no CUDA "
            "GPU. Check nvidia-smi, name another Python with GPU_PYTHON=, or try the checks "
            "themselves on the CPU with REHEARSE=1."
        )
    return (
        f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, torch {torch.__version__}"
    )


def paths(words: list[str]) -> list[str]:
    command = [*_PYTEST, "--collect-only", "-k", " or ".join(words), TESTS]
    listing = subprocess.run(command, capture_output=True, text=True)
    if listing.returncode:
        sys.exit(
            f"{listing.stdout[-2000:]}{listing.stderr[-2000:]}\nNothing was checked. See that "
            f'PATHS names a path, and that {sys.executable} has `pip install ".[dev]"`.'
        )
    return [line for line in listing.stdout.splitlines() if "::" in line]


def check(test: str, log: Path, environment: dict[str, str]) -> tuple[str, str]:
    """Passed, failed or skipped, and why."""
    report = log.with_suffix(".xml")
    with log.open("wb") as out:
        process = subprocess.Popen(
            [*_PYTEST, f"--junitxml={report}", test],
            env=environment,
            stdout=out,
            stderr=out,
            start_new_session=True,
        )
    try:
        status = process.wait(_SECONDS)
    except subprocess.TimeoutExpired:
        return "failed", f"it did not end in {_SECONDS} seconds"
    finally:
        with suppress(ProcessLookupError):  # an engine that was left behind would keep the GPU
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    for entry in ElementTree.parse(report).iterfind(".//testcase/*") if report.exists() else ():
        reason = " ".join(entry.get("message", "").split())[:200]
        return "skipped" if entry.tag == "skipped" else "failed", reason
    return ("failed", f"its process ended with status {status}") if status else ("passed", "")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="check only paths with one of these in the name")
    parser.add_argument("--rehearse", action="store_true", help="try the checks on the CPU")
    options = parser.parse_args(arguments)
    environment = os.environ | {"AUTOEVAL_REHEARSE": "1" if options.rehearse else ""}
    if options.rehearse:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    where = "the CPU, as a rehearsal that says nothing of GPUs" if options.rehearse else machine()
    tests, logs, counts = paths(options.words), Path(mkdtemp(prefix="check-gpu-")), Counter[str]()
    print(f"On {where}. Logs are in {logs}.", flush=True)
    for test in tests:
        name = test.partition("::test_")[2]
        outcome, reason = check(test, logs / f"{name}.log", environment)
        counts[outcome] += 1
        print(f"{outcome:8}{name}{': ' * bool(reason)}{reason}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()), f"on {where}.")
    sys.exit(1 if counts["failed"] or not counts["passed"] else 0)


if __name__ == "__main__":
    main()
