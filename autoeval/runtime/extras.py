"""Libraries that only an extra installs."""

from importlib.metadata import requires
from importlib.util import find_spec
from shlex import join

from autoeval.errors import InputError

_MODULES = {"diffusers": ("diffusers",), "ray": ("ray", "pandas"), "vllm": ("vllm",)}


def require_extra(extra: str, need: str, alternative: str | None = None) -> None:
    """Raises `need`, with the command that installs the extra, unless it is there.

    The command names the libraries themselves: the name `autoeval` on PyPI is not ours.
    """
    if all(map(find_spec, _MODULES[extra])):
        return
    declared = (line.partition(";") for line in requires("autoeval") or [])
    wanted = [name for name, _, marker in declared if marker.strip() == f"extra == '{extra}'"]
    otherwise = f", or {alternative}" if alternative else ""
    raise InputError(f"{need}. Install it with `pip install {join(wanted)}`{otherwise}.")
