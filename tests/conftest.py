import gc
import os
import sys
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.support import unavailable

pytest_plugins = [
    "tests.support.comparing",
    "tests.support.hub_stand_in",
    "tests.support.no_connections",
    "tests.support.ranking",
]

# The packages are installed uncompiled. Where no bytecode is kept, as in many containers, each
# process that a test starts would compile torch anew, which triples the time of its import.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Freeing a model runs the garbage collector, which need not walk the libraries each time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)  # reading text makes many small objects, and no cycles
        gc.enable()


def pytest_collection_modifyitems(items):
    """The files with the longest tests go first, so that no worker ends long after the others."""
    items.sort(
        key=lambda item: not item.nodeid.startswith(("tests/rm_training", "tests/pipelines"))
    )


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Features and images from tests stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOEVAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _made_once():
    """A real run builds its command line and loads the certificates once. So do the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("typer.main.get_command", "ssl.create_default_context"):
            patch.setattr(name, cache(resolve_name(name)))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which is not part of the repository."""
    folder = os.environ.get("AUTOEVAL_DATA")
    if not (folder and Path(folder).is_dir()):
        unavailable("needs real data: set AUTOEVAL_DATA to its folder")
    return Path(folder)


@pytest.fixture
def small_memory(monkeypatch):
    """Makes a text reward model run out of memory on a batch of more than so many tokens."""
    import torch

    from autoeval.judges.neural.classifier import Classifier

    rewards = Classifier.rewards

    def limit(tokens):
        def limited(self, batch, on):
            if sum(one.length for one in batch) > tokens:
                raise torch.OutOfMemoryError
            return rewards(self, batch, on)

        monkeypatch.setattr(Classifier, "rewards", limited)

    return limit
