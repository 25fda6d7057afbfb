import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.hub_stand_in", "tests.ranking"]


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which is not part of the repository."""
    folder = os.environ.get("AUTOEVAL_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    reason = "needs real data: set AUTOEVAL_DATA to its folder"
    if os.environ.get("AUTOEVAL_REQUIRE_DATA"):
        pytest.fail(reason)
    pytest.skip(reason)
