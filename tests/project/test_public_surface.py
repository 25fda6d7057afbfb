"""A program written against a release keeps working. `make freeze` adds to what is promised."""

import re

import pytest

import autoeval
import pipelines
from pipelines.cli import COMMANDS
from scripts.freeze_surface import METHODS, broken, current, frozen, public_names
from tests.support import ROOT

REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def test_nothing_that_was_released_is_gone_or_changed():
    assert not list(broken(frozen(), current()))


@pytest.mark.parametrize(
    ("changed", "faults"),
    [
        (lambda result, out, no_text=False, added=None: None, []),
        (lambda result, out=None, no_text=False: None, []),
        (lambda result, out: None, ["no_text is gone"]),
        (lambda result, out, no_text=False, *, added: None, ["added has become required"]),
        (lambda result, out, *, no_text=False: None, ["no_text is no longer at 2"]),
    ],
)
def test_an_addition_passes_and_a_removal_does_not(monkeypatch, changed, faults):
    monkeypatch.setattr("pipelines.report", changed)
    assert list(broken(frozen(), current())) == [f"pipelines.report {fault}" for fault in faults]


def test_the_reference_lists_every_public_name_command_and_schema():
    names = [name.rpartition(".")[2] for name in public_names()]
    names += " ".join(METHODS.values()).replace("__init__", "").split()
    names += [*(f"autoeval {command.__name__}" for command in COMMANDS), *pipelines.schema()]
    assert not [name for name in names if not re.search(rf"`{name}[`( ]", REFERENCE)]


def test_public_names_are_listed_and_no_other_is_made_up():
    assert "Lens" in dir(autoeval)
    assert not hasattr(autoeval, "Store")
