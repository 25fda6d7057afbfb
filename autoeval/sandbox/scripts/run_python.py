"""In the sandbox: runs a program and then its tests, and reports each stage that was reached.

A report carries the job's secret, so that neither printing nor exiting can stand for one.
"""

import json
import os
import random
import re
import site
import sys
import types
from typing import Any


def main() -> None:
    job = json.load(sys.stdin)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.write(job["report"], b"started\n")
    write, leave = os.write, os._exit

    def report(stage: str) -> None:
        write(job["report"], f"\n{job['secret']} {stage}\n".encode())

    site.setquit()
    random.seed(0)
    # With tests, the program is imported: its own `if __name__ == "__main__"` is not wanted.
    module = types.ModuleType("solution" if job["tests"] else "__main__")
    sys.modules["__main__"] = sys.modules["solution"] = module
    sys.argv[:] = ["solution.py"]
    scope = vars(module)
    scope["__file__"] = "/tmp/solution.py"
    try:
        try:
            exec(compile(job["source"], "solution.py", "exec"), scope)
        except SystemExit as stop:
            if stop.code or job["tests"]:
                raise
        report("ran")
        if job["tests"]:
            run_tests(job["tests"], job["entry"], scope)
            report("passed")
    except (ModuleNotFoundError, EOFError):  # a package, or someone to type
        report("lacking")
    except MemoryError:
        report("capped")
    finally:
        leave(0)  # without waiting for its threads


def run_tests(tests: str, entry: str | None, scope: dict[str, Any]) -> None:
    """Plain assertions, `test_` functions, unittest's cases, or HumanEval's `check(candidate)`."""
    if "unittest" in tests:
        import unittest

        vars(unittest)["main"] = lambda *_, **__: None  # it would exit; the cases are run below
    before = dict(scope)
    scope["__name__"] = "__main__"
    exec(compile(tests, "tests.py", "exec"), scope)
    for name, value in list(scope.items()):
        if value is before.get(name):
            continue
        if isinstance(value, types.FunctionType) and value.__code__.co_filename == "tests.py":
            uncalled = len(re.findall(rf"\b{name}\(", tests)) == 1
            if uncalled and name.startswith("test"):
                finish(value())
            elif uncalled and name == "check":
                value(before[entry] if entry else last_function(before))
        elif isinstance(value, type):
            run_class(value, may_skip="skip" in tests.lower())


def last_function(scope: dict[str, Any]) -> object:
    functions = [value for value in scope.values() if isinstance(value, types.FunctionType)]
    return [function for function in functions if function.__module__ == "solution"][-1]


def run_class(cases: type, may_skip: bool) -> None:
    unittest = sys.modules.get("unittest")
    if unittest and issubclass(cases, unittest.TestCase):
        result = unittest.defaultTestLoader.loadTestsFromTestCase(cases).run(unittest.TestResult())
        assert result.wasSuccessful()
        assert may_skip or not result.skipped  # or the program could raise SkipTest
    elif cases.__name__.startswith("Test"):
        for name in dir(cases):
            if name.startswith("test"):
                finish(getattr(cases(), name)())


def finish(result: object) -> None:
    if isinstance(result, types.CoroutineType):
        import asyncio

        asyncio.run(result)


if __name__ == "__main__":
    main()
