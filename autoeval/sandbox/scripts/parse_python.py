"""Parses programs and runs none. A line of JSON in, with a program's readings; a line out."""

import ast
import json
import resource
import signal
import sys
import warnings

CPU_SECONDS = 1
MEMORY = 2**30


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


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_AS)[1] < 0:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal ends this process
        print(json.dumps(first_sound(json.loads(line))), flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
