"""Parses programs and runs none. A line of JSON in, with a program's readings; a line out."""

import ast
import json
import resource
import signal
import sys
import warnings

CPU_SECONDS = 2
MEMORY = 2**30


def describe(readings: list[str]) -> tuple[int, list[str]] | None:
    """The first reading that compiles, or else parses, and the names that it uses undefined."""
    for flags in (0, ast.PyCF_ONLY_AST):  # a snippet may `return` outside a function
        for at, source in enumerate(readings):
            try:
                compile(source, "program", "exec", flags, dont_inherit=True)
                return at, undefined_names(ast.parse(source))
            except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
                continue
    return None


def undefined_names(tree: ast.AST) -> list[str]:
    used, defined = set(), set(dir(sys.modules["builtins"]))
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (used if isinstance(node.ctx, ast.Load) else defined).add(node.id)
        elif isinstance(node, ast.arg):
            defined.add(node.arg)
        elif isinstance(node, ast.alias):
            defined.add((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", None), str):
            defined.add(name)
    return sorted(used - defined - sys.stdlib_module_names)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_AS)[1] < 0:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal ends this process
        print(json.dumps(describe(json.loads(line))), flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
