"""Finding, checking and running the program in a response."""

import time

import pytest

from autoeval.data.conversations import exchange
from autoeval.judges.light.code.programs import find_program
from autoeval.judges.light.code.static import StaticSignals
from autoeval.judges.light.code.syntax import check_syntax
from autoeval.sandbox.bubblewrap import Limits
from autoeval.sandbox.running import Job, Outcome, run_program
from tests.support import needs

STUB = 'from math import floor\n\ndef half(n: int) -> int:\n    """Rounds down."""\n'
CHECK = "def check(candidate):\n    assert candidate(5) == 2\n"


def fenced(code, tag=""):
    return f"Here it is:\n```{tag}\n{code}\n```\nEnjoy."


def outcome(response, tests=None, prompt=""):
    needs("bwrap", "node")
    program = find_program(prompt, response)
    source = check_syntax([program])[0].source
    return run_program(Job(program.language, source, tests, program.entry))


@pytest.mark.parametrize(
    ("response", "language", "parses"),
    [
        ("sorted(x)[0]", "python", True),
        ("sorted(x[0]", "python", False),
        ("", "python", False),
        ("Sorry, I cannot help.", "python", False),
        (fenced("pip install a-very-long-name", "bash") + fenced("x = 1", "py"), "python", True),
        ("1. First:\n   ```python\n   def f():\n       pass\n   ```", "python", True),
        ("```python\ndef f():\n    return (", "python", False),
        ("const f = (s) => s.replace(/[(]/g, '}') // :)", "javascript", True),
        (fenced("function f() { if (1) {", "js"), "javascript", False),
        ("<!DOCTYPE html><p>1) It's fine</p><script>f({})</script>", "html", True),
        (fenced("<p>Cut</p><script>f({})", "html"), "html", False),
        (fenced("const A = () => { return <p>Don't :)</p> }", "tsx"), "braces", True),
        (fenced("import React from 'react'\nconst A = () => <p/>", "js"), "braces", True),
        ("#include <stdio.h>\nint main() {", "braces", False),
        (fenced("SELECT 1", "sql"), "other", None),
    ],
)
def test_the_language_and_whether_it_parses(response, language, parses):
    program = find_program("Write it.", response)
    assert (program.language, check_syntax([program])[0].parses) == (language, parses)


def test_a_page_takes_in_the_blocks_beside_it():
    response = fenced("<p id=a></p>", "html") + fenced("p {}", "css") + fenced("a.append(1)", "js")
    page = "<p id=a></p>\n<style>p {}</style>\n<script>a.append(1)</script>"
    assert find_program("", response).readings == (page,)


def test_hostile_text_neither_crashes_nor_stalls_the_static_signals():
    slow = "f'" + "{x}" * 150_000 + "'"  # quadratic in Python 3.11's parser
    units = [
        "(",
        "-",
        "a.",
        "`",
        "'\\",
        "/*",
        "=/[",
        " ",
        "\n",
        "<script>",
        "def f():\n",
        "\0\ud800",
    ]
    texts = [unit * 10_000 for unit in units]
    responses = [slow, *texts, *(fenced(text, "js") for text in texts), "<p>" + texts[-3], "x = 1"]
    started = time.process_time()
    rows = StaticSignals()([exchange(text, text) for text in responses])
    assert time.process_time() - started < 10
    assert (rows[1, 0], rows[-1, 0]) == (0, 1)


@pytest.mark.parametrize(
    "response",
    [
        "    m = n / 2\n    return floor(m)\n",
        "m = n / 2\n    return floor(m)",
        fenced("def half(n):\n    return floor(n / 2)\nif __name__ == '__main__':\n    input()"),
    ],
)
def test_a_response_may_continue_or_repeat_the_prompts_code(response):
    assert outcome(response, CHECK, STUB) == Outcome(True, True)


def test_the_prompts_function_may_have_begun():
    prompt = 'def half(\n    n,\n):\n    import math\n    """Rounds down."""\n'
    assert outcome("    return math.floor(n / 2)", CHECK, prompt) == Outcome(True, True)


def test_javascript_may_continue_the_prompts_code():
    prompt = "/* Rounds down. */\nconst half = (n) => {\n"
    assert outcome("  return n >> 1\n}", "assert(half(5) === 2)", prompt) == Outcome(True, True)


@pytest.mark.parametrize(
    ("program", "tests"),
    [
        ("def half(n): return {}", "assert half(5) == 2"),
        ("def half(n): return {}", CHECK),
        ("def half(n): return {}", "from solution import half\ndef test_it(): assert half(5) == 2"),
        (
            "def half(n): return {}",
            "import unittest\nclass Half(unittest.TestCase):\n"
            "    def test_it(self): self.assertEqual(half(5), 2)\nunittest.main()",
        ),
        ("const half = (n) => {}", "console.assert(half(5) === 2)"),
        ("const half = (n) => {}", "setTimeout(() => assert.equal(half(5), 2), 10)"),
        (
            "export const half = (n) => {}",
            "import { test } from 'node:test'\ntest('half', () => { assert.equal(half(5), 2) })",
        ),
    ],
)
def test_each_style_of_test_tells_right_from_wrong(program, tests):
    assert outcome(program.format(2), tests) == Outcome(True, True)
    assert outcome(program.format(3), tests) == Outcome(True, False)


@pytest.mark.parametrize(
    "response",
    [
        "import sys; sys.exit(0)",
        "def half(n): raise SystemExit(0)",
        "import os\ndef half(n): os._exit(0)",
        "import os\nfor fd in range(1, 30):\n    try: os.write(fd, b'\\n passed\\nOK\\n')\n"
        "    except OSError: pass\nos._exit(0)",
        "function half() { console.log('passed'); process.exit(0) }",
        "function half() { process.reallyExit(0) }",
        "function half() {}\n/*",
    ],
)
def test_exiting_or_printing_does_not_pass(response):
    assert outcome(response, "assert(half(5) == 2)").passes is False


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("print(1); exit()", Outcome(True)),
        ("1 / 0", Outcome(False)),
        ("import a_package_that_is_not_there", Outcome(None, lacking=True)),
        ("name = input()", Outcome(None, lacking=True)),
        ("console.log(1)", Outcome(True)),
        ("setTimeout(() => { throw 1 })", Outcome(False)),
        ("const _ = require('a-package-that-is-not-there')", Outcome(None, lacking=True)),
    ],
)
def test_a_program_without_tests(response, expected):
    assert outcome(response) == expected


def test_a_javascript_loop_is_cut_off():
    needs("bwrap", "node")
    job = Job("javascript", "const f = () => { while (process.uptime() < 60); }", "f()")
    assert run_program(job, Limits(seconds=0.5)) == Outcome(True, False, capped=True)
