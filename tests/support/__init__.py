"""What the tests share: made-up arenas, tiny models and stand-in servers."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def unavailable(reason):
    """Skips a test that needs something from outside the repository; in CI, fails it."""
    if os.environ.get("AUTOEVAL_REQUIRE_DATA"):
        pytest.fail(reason)
    pytest.skip(reason)


def needs(*programs):
    for program in programs:
        if not shutil.which(program):
            unavailable(f"needs {program} on PATH")
