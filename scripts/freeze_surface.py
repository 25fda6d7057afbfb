"""Saves what is new in the public surface as tests/released/surface-VERSION.txt.

Each line is a name, a parameter, an option or a field, then the promises made about it.
"""

import inspect
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

import typer.main
from pydantic import BaseModel

import data_schemas
from autoeval import VERSION
from pipelines.cli import app
from pipelines.commands.schema import CONFIGS, RECORDS

RELEASED = Path(__file__).parents[1] / "tests" / "released"
PACKAGES = ("autoeval", "autoeval.lens", "data_schemas", "pipelines", "rm_training")
# Those that docs/reference.md lists. These classes' other members are private.
METHODS = {
    "GenerativeJudge": "from_causal_lm from_tiny readouts score score_prefixes "
    "validate_judgment_position",
    "Lens": "__init__ attribution check depth gradient hvp layers patching reward tokens",
    "OpenJudge": "close rewards votes",
    "CompareCallback": "__init__",
}
# Not a promise but a demand: a program that ran without it would break.
REQUIRED = "required"

Surface = dict[str, set[str]]
Facts = Iterator[tuple[str, list[str]]]


def public_names() -> dict[str, object]:
    modules = {package: import_module(package) for package in PACKAGES}
    return {
        f"{package}.{name}": getattr(module, name)
        for package, module in modules.items()
        for name in module.__all__
    }


def current() -> Surface:
    surface = defaultdict(set)
    for name, facts in (*_python(), *_commands(), *_schemas()):
        surface[name].update(facts)
    return dict(surface)


def frozen() -> Surface:
    """The first release's file has no version. A later release's line replaces an earlier one."""
    files = sorted(
        RELEASED.glob("surface*.txt"), key=lambda f: [*map(int, re.findall(r"\d+", f.name))]
    )
    lines = (line.partition(":") for file in files for line in file.read_text().splitlines())
    return {name: set(filter(None, facts.strip().split(" | "))) for name, _, facts in lines}


def broken(released: Surface, now: Surface) -> Iterator[str]:
    for name, facts in released.items():
        if name not in now:
            yield f"{name} is gone"
        else:
            yield from (f"{name} is no longer {fact}" for fact in facts - now[name] - {REQUIRED})
    for name, facts in now.items():
        owner = name.rpartition(" ")[0]
        if REQUIRED in facts - released.get(name, set()) and owner in released:
            yield f"{name} has become required"


def _python() -> Facts:
    for name, value in public_names().items():
        yield name, []
        if inspect.isfunction(value):
            yield from _parameters(name, value)
        elif inspect.isclass(value) and issubclass(value, BaseModel):
            yield from _model(name, value)
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield name, [base.__name__ for base in value.__mro__[1:-3]]
        elif inspect.isclass(value):
            for method in METHODS[value.__name__].split():
                yield f"{name}.{method}", []
                yield from _parameters(f"{name}.{method}", getattr(value, method))


def _parameters(owner: str, function: object) -> Facts:
    parameters = inspect.signature(function).parameters.values()
    for place, one in enumerate(one for one in parameters if one.name != "self"):
        facts = [f"at {place}"] if one.kind == one.POSITIONAL_OR_KEYWORD else []
        needed = one.default is one.empty and one.kind != one.VAR_KEYWORD
        yield f"{owner} {one.name}", facts + [REQUIRED] * needed


def _commands() -> Facts:
    group = typer.main.get_command(app)
    yield from ((f"autoeval {spelling}", []) for one in group.params for spelling in one.opts)
    for name, command in group.commands.items():
        yield f"autoeval {name}", []
        for one in command.params:
            facts = ["a switch" if getattr(one, "is_flag", False) else "a value"]
            facts += ["repeatable"] * (one.multiple or one.nargs == -1) + [REQUIRED] * one.required
            yield from ((f"autoeval {name} {spelling}", facts) for spelling in one.opts)


def _schemas() -> Facts:
    yield from ((f"schema.{name}", []) for name in RECORDS | CONFIGS)
    for name, kind in RECORDS.items():
        if kind.__name__ not in data_schemas.__all__:
            yield from _model(f"schema.{name}", kind)


@cache
def _model(name: str, kind: type[BaseModel]) -> list[tuple[str, list[str]]]:
    """Every field by its path, down to the next public class."""
    schema = kind.model_json_schema()

    def walk(path: str, node: dict | bool) -> Facts:
        if node is True or node is False:
            return
        if inner := node.get("$ref", "").rpartition("/")[2]:
            if inner in data_schemas.__all__ and path != name:
                yield path, [inner]
                return
            node = schema["$defs"][inner]
        types = node.get("type", [])
        values = [json.dumps(value) for value in node.get("enum", [])]
        yield path, values or ([types] if isinstance(types, str) else types)
        for choice in node.get("anyOf", []):
            yield from walk(path, choice)
        for key in ("items", "additionalProperties"):
            if node.get(key):
                yield from walk(f"{path}[]", node[key])
        for field, child in node.get("properties", {}).items():
            yield f"{path} {field}", [REQUIRED] * (field in node.get("required", []))
            yield from walk(f"{path} {field}", child)

    return list(walk(name, schema))


def main() -> None:
    surface, released, file = current(), frozen(), RELEASED / f"surface-{VERSION}.txt"
    if faults := list(broken(released, surface)):
        raise SystemExit("\n".join(faults))
    new = sorted(name for name in surface if surface[name] != released.get(name))
    if new and file.exists():
        raise SystemExit(f"{VERSION} already has its surface. Raise the version to add to it.")
    if new:
        lines = (f"{name}: {' | '.join(sorted(surface[name]))}".rstrip() for name in new)
        file.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
