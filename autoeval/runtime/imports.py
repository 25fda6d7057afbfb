"""A user's own object, by the name that a command line or a config gives it."""

from pkgutil import resolve_name
from typing import Any

from autoeval.errors import InputError


def imported(path: str) -> Any:
    """The object at `module:name`; a class is made without arguments."""
    try:
        found = resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"python:{path} cannot be imported ({error}). Write python:MODULE:NAME, for a module "
            "that is installed or on PYTHONPATH."
        ) from error
    try:
        return found() if isinstance(found, type) else found
    except TypeError as error:
        raise InputError(
            f"python:{path} is a class that cannot be made without arguments ({error}). Make one "
            "in its module, and name that."
        ) from error
