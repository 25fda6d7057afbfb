"""Running a command with no network, none of the user's files, and caps on what it may use."""

import ctypes
import json
import os
import selectors
import subprocess
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Literal, NamedTuple

from autoeval.errors import RunError
from autoeval.sandbox.bubblewrap import Limits, command_line
from autoeval.sandbox.machine import NoSandbox, check_machine
from autoeval.sandbox.runtimes import Runtime
from autoeval.sandbox.seccomp import call_filter
from autoeval.sandbox.usage import usage_of

Cap = Literal["time", "memory", "output"]

# 128 and Linux's SIGABRT, SIGKILL and SIGXCPU. Windows imports this too, and lacks their names.
ABORTED, KILLED, OUT_OF_CPU_TIME = 134, 137, 152

_STARTED = b"started\n"
_POLL_SECONDS = 0.05
_SLOWEST = 60  # waiting for a CPU is charged at one part in this, so that every run ends
_LONGEST_REPORT = 2**24
# Linux's numbers. conda's Python has neither their names nor os.memfd_create.
_ALLOW_SEALING, _ADD_SEALS, _SEAL_GROW, _SEAL_WRITE = 2, 1033, 4, 8


class Finished(NamedTuple):
    status: int
    cap: Cap | None  # the one that stopped it
    report: bytes
    output: bytes  # stdout and stderr


def run_sandboxed(
    command: Sequence[str],
    runtimes: Sequence[Runtime],
    job: Mapping[str, object],
    limits: Limits,
    doubtful: Container[int] = (KILLED,),
) -> Finished:
    """Runs one of our scripts, which reads `job` as JSON from stdin.

    The job's `report` is a file descriptor. The script writes a line "started" there before it
    touches generated code, so whatever fails earlier is known to be the sandbox's fault. A
    `doubtful` status, which a machine short of memory can cause too, is believed the second time.
    """
    check_machine()
    with ExitStack() as files:
        calls = files.enter_context(_holding(call_filter()))
        reading, writing = os.pipe()
        report = files.enter_context(os.fdopen(reading, "rb"))
        with (
            os.fdopen(writing, "wb"),
            _holding(json.dumps({**job, "report": writing}).encode()) as stdin,
        ):
            process = subprocess.Popen(
                command_line(command, runtimes, limits, calls.fileno()),
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=(writing, calls.fileno()),
                env={"PATH": os.environ.get("PATH", os.defpath)},
                cwd="/",
            )
        files.enter_context(process)
        files.callback(process.kill)  # which takes every process of the sandbox with it
        cap, reported, output = _watch(process, report, limits)
    if not reported.startswith(_STARTED):
        said = " ".join(output.decode(errors="replace").split())[-300:].rstrip(".")
        raise NoSandbox(said or f"{command[0]} did not start")
    if process.returncode < 0 and not cap:
        raise RunError("A sandbox was killed from outside. Check the free memory, and run again.")
    if process.returncode in doubtful and not cap:
        return run_sandboxed(command, runtimes, job, limits, doubtful=())
    return Finished(process.returncode, cap, reported.removeprefix(_STARTED), output)


@contextmanager
def _holding(content: bytes) -> Iterator[IO[bytes]]:
    """A nameless file in memory, sealed: through it, nothing can be written to the user's disk."""
    import fcntl

    with os.fdopen(ctypes.CDLL(None).memfd_create(b"job", _ALLOW_SEALING), "w+b") as file:
        file.write(content)
        file.seek(0)
        fcntl.fcntl(file, _ADD_SEALS, _SEAL_WRITE | _SEAL_GROW)
        yield file


def _watch(
    process: "subprocess.Popen[bytes]", report: IO[bytes], limits: Limits
) -> tuple[Cap | None, bytes, bytes]:
    """Collects the report and the output until the process ends or passes a cap.

    Its clock counts CPU time and sleep, so a busy machine does not fail good code.
    """
    assert process.stdout
    reported, output = bytearray(), bytearray()
    cap: Cap | None = None
    spent, cpu_seconds, polled = 0.0, 0.0, time.monotonic()
    with selectors.DefaultSelector() as selector:
        selector.register(report, selectors.EVENT_READ, reported)
        selector.register(process.stdout, selectors.EVENT_READ, output)
        # bwrap itself holds stdout open, so that closes only when all is over.
        while not cap and process.stdout in selector.get_map():
            for key, _ in selector.select(_POLL_SECONDS):
                key.data.extend(chunk := os.read(key.fd, 2**20))
                if not chunk:
                    selector.unregister(key.fileobj)
            if len(output) > limits.output or len(reported) > _LONGEST_REPORT:
                cap = "output"
            elif (elapsed := time.monotonic() - polled) >= _POLL_SECONDS:
                usage, polled = usage_of(process.pid), time.monotonic()
                waited = min(elapsed, 2 * _POLL_SECONDS) / (_SLOWEST if usage.busy else 1)
                if reported:
                    spent += max(usage.cpu_seconds - cpu_seconds, waited)
                else:  # starting is not the code's time
                    spent += waited / 10
                cpu_seconds = max(cpu_seconds, usage.cpu_seconds)
                if usage.memory > limits.memory:
                    cap = "memory"
                elif spent > limits.seconds:
                    cap = "time"
    if not cap:
        process.wait()
    return cap, bytes(reported), bytes(output[: limits.output])
