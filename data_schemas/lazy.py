"""A package's public names, each imported when first used, so that `--help` loads no library.

It lives here because every other package may import this one.
"""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module


def lazy_names(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package that imports its `__all__` under TYPE_CHECKING."""
    module = sys.modules[package]

    def find(name: str) -> object:
        if name not in module.__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(_homes(package)[name]), name)

    return find, lambda: sorted({*vars(module), *module.__all__})


@cache
def _homes(package: str) -> dict[str, str]:
    """Each name's module, read from the same imports that a type checker sees."""
    import ast
    import inspect

    return {
        alias.name: node.module
        for node in ast.walk(ast.parse(inspect.getsource(sys.modules[package])))
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    }
