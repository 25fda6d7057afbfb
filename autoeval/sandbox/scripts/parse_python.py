"""Parses programs and runs none. A line of JSON in, with a program's readings; a line out."""

import ast
import faulthandler
import json
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

CPU_SECONDS = 1
MEMORY = 2**30

# The statuses with which hostile text can end this process. Any other is the machine's fault.
if sys.platform == "win32":
    DEATHS = (1, 3, 0xC0000005, 0xC00000FD)  # too slow, aborted, a bad address, a full stack
else:
    DEATHS = (-signal.SIGPROF, -signal.SIGSEGV, -signal.SIGABRT)


def first_sound(readings: list[str]) -> int | None:
    """The first reading that compiles, or else the first that parses."""
    for flags in (0, ast.PyCF_ONLY_AST):  # a snippet may `return` outside a function
        for at, source in enumerate(readings):
            try:
                compile(source, "program", "exec", flags, dont_inherit=True)
            except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
                continue
            return at
    return None


@contextmanager
def deadline() -> Iterator[None]:
    """Ends this process, from outside the interpreter: the parser holds its lock."""
    if sys.platform == "win32":  # it has no timer of CPU time, so a busy machine needs leeway
        faulthandler.dump_traceback_later(5 * CPU_SECONDS, exit=True)
        yield
        faulthandler.cancel_dump_traceback_later()
    else:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        yield
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_AS)[1] < 0:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for line in sys.stdin:
        with deadline():
            print(json.dumps(first_sound(json.loads(line))), flush=True)
