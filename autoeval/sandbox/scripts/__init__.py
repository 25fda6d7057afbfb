"""Programs that run in a process of their own, with nothing but their standard library."""

from importlib.resources import files


def script(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
