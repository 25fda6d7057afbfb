"""What an installed AutoEval holds and needs. `make test-install` really installs it."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from zipfile import ZipFile

import pytest
from hatchling.build import build_wheel

from autoeval import InputError
from autoeval.runtime.extras import require_extra
from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: needs for name, needs in PROJECT["optional-dependencies"].items() if name != "dev"}
PACKAGES = ("autoeval", "data_schemas", "pipelines", "rm_training")
FILES = [
    path
    for package in PACKAGES
    for path in (ROOT / package).rglob("[!.]*")
    if path.is_file() and "__pycache__" not in path.parts
]


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {path.relative_to(ROOT).as_posix() for path in FILES}
    assert {"pipelines/example_arena/votes.parquet", "autoeval/sandbox/scripts/run_node.js"} < held


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def name_in(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_every_imported_library_is_declared():
    declared = {
        name_in(one) for needs in (PROJECT["dependencies"], *EXTRAS.values()) for one in needs
    }
    declared.add("pydantic-core")  # pydantic pins it to one version
    modules = {module for path in FILES if path.suffix == ".py" for module in imported_by(path)}
    libraries = packages_distributions()
    assert not {
        module
        for module in modules - {*sys.stdlib_module_names, *PACKAGES}
        if not declared & set(map(name_in, libraries.get(module, [module])))
    }


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_missing_extra_names_the_command_that_installs_its_library(extra, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(InputError) as refusal:
        require_extra(extra, "This needs it")
    assert f"`pip install '{EXTRAS[extra][0]}'`" in str(refusal.value)
