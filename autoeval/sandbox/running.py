"""Running a Python or JavaScript program, and its tests, in the sandbox."""

import secrets
from typing import Literal, NamedTuple

from autoeval.sandbox import runtimes
from autoeval.sandbox.bubblewrap import Limits
from autoeval.sandbox.isolation import ABORTED, KILLED, OUT_OF_CPU_TIME, run_sandboxed
from autoeval.sandbox.scripts import script

# "braces" and "other" cannot be run: the first are those whose syntax can at least be checked.
Language = Literal["python", "javascript", "html", "braces", "other"]

LIMITS = Limits()

# How bwrap reports the kernel's cap on CPU time, and node's on its heap.
_CAPPED = (OUT_OF_CPU_TIME, KILLED, ABORTED)


class Job(NamedTuple):
    language: Language
    source: str
    tests: str | None = None
    entry: str | None = None  # the function to give to a `check(candidate)` that nothing calls


class Outcome(NamedTuple):
    """None is "not known"."""

    runs: bool | None
    passes: bool | None = None
    capped: bool = False
    lacking: bool = False  # it needs what the sandbox has not: a language, a package, a network


def run_program(job: Job, limits: Limits = LIMITS) -> Outcome:
    if job.language == "python":
        runtime, options = runtimes.python(), ["-S", "-B", "-c", script("run_python.py")]
    else:
        runtime, options = runtimes.node(), ["-e", script("run_node.js")]
    secret = secrets.token_hex(16)
    finished = run_sandboxed(
        [str(runtime.command), *options], [runtime], job._asdict() | {"secret": secret}, limits
    )
    ran, passed, capped, lacking = (
        f"\n{secret} {stage}\n".encode() in finished.report
        for stage in ("ran", "passed", "capped", "lacking")
    )
    if lacking:
        return Outcome(ran or None, lacking=True)
    capped = capped or finished.cap is not None or finished.status in _CAPPED
    return Outcome(ran, passed if job.tests else None, capped)
