"""From a setting's field to its option: the name, the type, the choices, the default and the help.

An option only turns text into a value. Its settings model keeps the default and does the checking,
so a config and the command line get the same errors.
"""

import inspect
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from autoeval.errors import InputError
from pipelines.cli.help_page import Section

# The values of the options that were given, by settings model and then by field.
Given = Mapping[type[BaseModel], dict[str, Any]]
Command = Callable[..., None]


class Syntax(NamedTuple):
    """How an option's value is written."""

    typed: Any = str  # what typer makes of the text
    form: str | None = None  # how the help shows it, if not by that type
    read: Callable[[str, Any], Any] = lambda flag, value: value


def _json(flag: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(
            f"{flag} is not JSON ({error}). Write an object, such as '{{\"key\": 1}}'."
        ) from error


JSON = Syntax(str, "JSON", _json)
COMMAS = Syntax(str, "A,B", lambda flag, text: text.split(","))


class Option(NamedTuple):
    """The option of one setting. What is not said here comes from the setting's field."""

    owner: type[BaseModel]
    setting: str
    section: Section
    name: str | None = None  # without dashes
    syntax: Syntax | None = None
    hint: str = ""  # follows the field's description
    kinds: Collection[str] = ()  # of judge or target, if only these take it

    @property
    def field(self) -> FieldInfo:
        return self.owner.model_fields[self.setting]

    @property
    def flag(self) -> str:
        name = (self.name or self.setting).replace("_", "-")
        return f"--no-{name}" if self.field.default is True else f"--{name}"

    @property
    def written(self) -> Syntax:
        if self.syntax:
            return self.syntax
        first = _alternatives(self.field.annotation)[0]
        if first is bool:
            return Syntax(bool, read=lambda flag, _: not self.field.default)
        if first in (str, int, float, Path):
            return Syntax(first)
        if get_origin(first) is Literal:
            return Syntax(type(get_args(first)[0]))
        return COMMAS if get_origin(first) in (tuple, list) else JSON

    @property
    def help(self) -> str:
        sentences = [self.field.description, self.hint]
        literals = [
            one for one in _alternatives(self.field.annotation) if get_origin(one) is Literal
        ]
        if choices := [str(choice) for literal in literals for choice in get_args(literal)]:
            sentences.append(f"One of {', '.join(choices)}.")
        if get_origin(self.written.typed) is list:
            sentences.append("Repeatable.")
        notes = [f"for {', '.join(self.kinds)}"] if self.kinds else []
        default = self.field.default
        if type(default) in (str, int, float):
            notes.append(f"default: {default}")
        elif default and isinstance(default, tuple):
            notes.append(f"default: {','.join(map(str, default))}")
        return " ".join(filter(None, sentences)) + (f"  [{'; '.join(notes)}]" if notes else "")


def _alternatives(annotation: Any) -> list[Any]:
    """The types of a union other than None, without their constraints."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _alternatives(arguments[0])
    if origin in (Union, UnionType):
        return [one for argument in arguments for one in _alternatives(argument)]
    return [] if annotation is NoneType else [annotation]


def derived(owner: type[BaseModel], section: Section, but: Collection[str] = ()) -> list[Option]:
    """An option for each setting that has a description."""
    options = (Option(owner, name, section) for name in owner.model_fields if name not in but)
    return [option for option in options if option.field.description]


def taking(*options: Option) -> Callable[[Command], Command]:
    """Gives a command these options, whose values arrive in its first parameter as `Given`.

    Of two options for one setting, the later counts. Two with one name are refused at import.
    """
    by_setting = {(option.owner, option.setting): option for option in options}.values()

    def add(command: Command) -> Command:
        def run(**arguments: Any) -> None:
            given = defaultdict[type[BaseModel], dict[str, Any]](dict)
            for option in by_setting:
                value = arguments.pop(_identifier(option))
                if value is not None and value is not False and value != []:
                    given[option.owner][option.setting] = option.written.read(option.flag, value)
            command(given, **arguments)

        _, *own = inspect.signature(command).parameters.values()
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        run.__dict__["__signature__"] = inspect.Signature([*own, *map(_parameter, by_setting)])
        return run

    return add


def _identifier(option: Option) -> str:
    return option.flag.removeprefix("--").replace("-", "_")


def _parameter(option: Option) -> inspect.Parameter:
    typed, form, _ = option.written
    declared = typer.Option(
        None, option.flag, metavar=form, help=option.help, rich_help_panel=option.section
    )
    return inspect.Parameter(
        _identifier(option), inspect.Parameter.KEYWORD_ONLY, default=declared, annotation=typed
    )
