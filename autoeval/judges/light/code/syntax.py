"""Whether a program is well formed. Nothing here runs it."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from autoeval.errors import RunError
from autoeval.judges.light.code.programs import Program
from autoeval.sandbox.scripts import script
from autoeval.sandbox.scripts.parse_python import DEATHS

_NOT_CODE = regex.compile(
    r"""(?<!:)//[^\n]*+ | /\*.*?(?:\*/|\Z) | `(?:[^`\\]++|\\.)*+`?
    | (?<!\\)"(?:[^"\\\n]|\\.){0,500}+" | (?<![\w\\])'(?:[^'\\\n]|\\.){0,500}+'
    | /(?<=(?:[=(,:!&|?;\[]|=>|return)[ ]{0,3}/)
      (?:[^/\\\n\[]|\\.|\[(?:[^\]\\\n]|\\.){0,99}+\]){1,200}+/
    """,
    regex.VERBOSE | regex.DOTALL,
)
_SCRIPT = regex.compile(r"(?is)<(script|style)\b[^<>]*+>(.*?)(</\1|\Z)")
_OPENERS = {")": "(", "]": "[", "}": "{"}


class Syntax(NamedTuple):
    parses: bool | None  # None for a language that cannot be checked
    source: str  # the reading to run


def check_syntax(programs: Sequence[Program]) -> list[Syntax]:
    parsed = _parse_python([program for program in programs if program.language == "python"])
    return [next(parsed) if each.language == "python" else _scan(each) for each in programs]


def balanced(code: str, brackets: str = "()[]{}") -> bool:
    """Whether the brackets pair up, outside strings, comments and regular expressions."""
    opened = []
    for bracket in regex.findall(f"[{regex.escape(brackets)}]", _NOT_CODE.sub("", code)):
        if bracket not in _OPENERS:
            opened.append(bracket)
        elif not opened or opened.pop() != _OPENERS[bracket]:
            return False
    return not opened


def _parse_python(programs: list[Program]) -> Iterator[Syntax]:
    """In another process, because CPython's parser can be made to crash or to take hours."""
    while programs:
        finished = subprocess.run(
            [sys.executable, "-I", "-S", "-c", script("parse_python.py")],
            input="".join(json.dumps(program.readings) + "\n" for program in programs),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        found = [json.loads(line) for line in finished.stdout.split("\n")[:-1]]
        if finished.returncode in DEATHS:
            found.append(None)
        elif len(found) < len(programs):
            raise RunError(
                f"Python's parser stopped with status {finished.returncode} "
                f"({finished.stderr.strip()[-200:]}). Check the free memory, and run again."
            )
        for program, at in zip(programs, found, strict=False):
            yield Syntax(at is not None and bool(program.code.strip()), program.readings[at or 0])
        programs = programs[len(found) :]


def _scan(program: Program) -> Syntax:
    first = program.readings[0]
    if program.language == "javascript":
        whole = next(filter(balanced, program.readings), None)
        return Syntax(bool(whole), whole or first)
    if program.language == "html":
        parts = _SCRIPT.findall(first)
        return Syntax(all(end and balanced(code) for _, code, end in parts), first)
    # Only braces: the text in JSX may hold a lone parenthesis.
    return Syntax(balanced(first, "{}") if program.language == "braces" else None, first)
