"""Finding the program in a response, and telling its language. Nothing here parses or runs it."""

from collections import Counter
from functools import cache
from textwrap import dedent
from typing import NamedTuple

import regex

from autoeval.judges.light.turns import exchanges_in
from autoeval.sandbox.running import Language
from data_schemas.messages import Conversation

LONGEST_PROGRAM = 500_000  # characters read of a response
_LONGEST_LINE = 300  # characters of a line that the patterns look at, which keeps them linear

_NAMES: dict[Language, str] = {
    "python": "python python3 py",
    "javascript": "javascript js mjs cjs node nodejs",
    "html": "html htm svg",
    "braces": "tsx jsx ts typescript react vue svelte c cpp c++ cs csharp java kotlin swift go "
    "golang rust rs php scala dart css",
}
_LANGUAGES = {name: language for language, names in _NAMES.items() for name in names.split()}
# Blocks that usually come with a program: how to start it, and what it prints.
_ASIDES = {"bash", "sh", "shell", "console", "text", "txt", "plaintext", "output", "json", "pycon"}

_FENCE = regex.compile(r"[ \t]*+(`{3,}+|~{3,}+)[ \t]*+([\w+#-]*+)[^`]*+")
# Each starts with plain text where it can, which is found many times faster. Lines start at "\n".
_SIGNS: dict[Language, tuple[str, ...]] = {
    "html": (r"(?i)\A\s*+<(?:!doctype|html|head|body|div|svg|style|script|canvas|main|h1|p)\b",),
    "python": (r"\n *+(?:def \w++\(|from [\w.]++ import |import [\w.]++(?: as \w++)?$)",),
    "braces": (
        r"\n *+(?:#include|<\?php|public |package \w|using System|(?:pub )?fn |func "
        r"|(?:export )?interface \w|import .*['\"]react['\"])",
        r"className=(?<!\w.{10})",
        r"return \(?\s*+<\w",
        r": (?<=\w..)(?:string|number|boolean)\b",
    ),
    "javascript": (
        r"function(?<!\w.{8})\b[ *\w]*+\(",
        *(rf"{word}(?<!\w{word}) [\w{{\[].*=" for word in ("const", "let", "var")),
        r"\) *=>",
        r"console\.log\(",
    ),
    "other": (
        r"\A\s*+(?:#!/\S*+ ?(?:ba)?sh|#!/bin/(?:ba)?sh|(?:SELECT|INSERT|UPDATE|CREATE|WITH) )",
    ),
}
# The function that a prompt leaves for the response to finish.
_HEADS: dict[Language, str] = {
    "python": r"(?:async )?def (\w++)\(",
    "javascript": r"(?:export )?(?:async )?(?:function|const|let|var) (\w++)",
}
_UNFINISHED: dict[Language, str] = {
    "python": r"""(?s)[^\n]*+(?:\n++[ \t)][^\n]*+)*?"""
    r"""(?:(?<=:[ \t]*)|\s*+r?("{3}|'{3}).*\1)\s*+""",
    "javascript": r"[^\n]*+(?<=\{[ \t]*)\s*+",
}


_compiled = cache(regex.compile)  # the library's own cache is slower than most of these searches


class Program(NamedTuple):
    language: Language
    code: str  # the response's own
    readings: tuple[str, ...]  # whole programs that it may stand for, the likeliest first
    entry: str | None = None  # the function that the prompt left unfinished


class _Block(NamedTuple):
    tag: str
    language: Language
    code: str


def last_exchange(conversation: Conversation) -> tuple[str, str]:
    """The last prompt and response: a later program replaces an earlier one."""
    return exchanges_in(conversation)[-1]


def find_program(prompt: str, response: str) -> Program:
    """From fenced blocks or bare code, joined to the prompt's code where it continues that."""
    start = _fenced(prompt[-LONGEST_PROGRAM:])[-1][1]
    expected: Language = "javascript" if _unfinished(start, "javascript") else "python"
    fenced = _fenced(response[:LONGEST_PROGRAM])
    blocks = [_Block(tag, _language(tag, code, expected), code) for tag, code in fenced]
    blocks = [block for block in blocks if block.tag not in _ASIDES] or blocks
    sizes: Counter[Language] = Counter()
    for block in blocks:
        sizes["html" if block.tag == "css" else block.language] += len(block.code)
    language = sizes.most_common(1)[0][0]
    if language in ("html", "javascript") and any(block.language == "html" for block in blocks):
        page = _page(blocks)
        return Program("html", page, (page,))
    own = [block.code for block in blocks if block.language == language]
    if not own:  # a style sheet without a page
        return Program("braces", blocks[0].code, (blocks[0].code,))
    # Later blocks that define nothing are examples of use, or of output.
    defining = [code for code in own if _has(f"\n{code}", r"\n(?:def|class|import|from) ")]
    code = "\n".join(defining) if language == "python" and defining else max(own, key=len)
    if head := _unfinished(start, language):
        return Program(language, code, _continuations(head, code, language), head[1])
    return Program(language, code, (dedent(code),))


def _fenced(text: str) -> list[tuple[str, str]]:
    """Each block's tag and code. The last may be unclosed; without any, it is the whole text."""
    found: list[tuple[str, list[str]]] = []
    fence, margin = "", 0
    for line in text.replace("\r\n", "\n").split("\n"):
        mark = _FENCE.fullmatch(line) if "```" in line or "~~~" in line else None
        if mark and not fence:
            fence, margin = mark[1], mark.start(1)
            found.append((mark[2].lower(), []))
        elif mark and not mark[2] and mark[1].startswith(fence):
            fence = ""
        elif fence:
            found[-1][1].append(line.removeprefix(" " * margin))
    tagged = [(tag, "\n".join(lines)) for tag, lines in found if any(map(str.strip, lines))]
    return tagged or [("", text.partition("\n```")[0].replace("\r\n", "\n"))]


def _language(tag: str, code: str, expected: Language) -> Language:
    named = _LANGUAGES.get(tag, "other")
    if named == "javascript" and _has(_starts(code), r"['\"]react['\"]", r"return \(?\s*+<\w"):
        return "braces"  # JSX
    if tag:
        return named
    starts = _starts(code)
    return next((language for language, signs in _SIGNS.items() if _has(starts, *signs)), expected)


def _starts(code: str) -> str:
    return "\n".join(["", *(line[:_LONGEST_LINE] for line in code.split("\n"))])


def _has(code: str, *patterns: str) -> bool:
    return any(_compiled(pattern, regex.MULTILINE).search(code) for pattern in patterns)


def _page(blocks: list[_Block]) -> str:
    """The longest HTML block, with the style sheets and scripts that come beside it."""
    page = max((block.code for block in blocks if block.language == "html"), key=len)
    styles = [f"<style>{block.code}</style>" for block in blocks if block.tag == "css"]
    scripts = [
        f"<script>{block.code}</script>"
        for block in blocks
        if block.language == "javascript" and block.code.strip() not in page
    ]
    # Only a page that links to a file of its own expects them: otherwise they are excerpts.
    linked = regex.search(r"""(?:src|href)=["']?+[\w./-]{1,200}\.(?:css|js)\b""", page)
    return "\n".join([page, *styles, *scripts]) if linked or "<script" not in page else page


def _unfinished(code: str, language: Language) -> regex.Match[str] | None:
    """The head of the last function, if the code ends where a body should start."""
    if language not in _HEADS or not code.rstrip().endswith((":", "{", '"""', "'''")):
        return None
    heads = list(_compiled(f"(?m)^{_HEADS[language]}").finditer(code))
    if heads and regex.fullmatch(_UNFINISHED[language], code[heads[-1].start() :][:20_000]):
        return heads[-1]
    return None


def _continuations(head: regex.Match[str], code: str, language: Language) -> tuple[str, ...]:
    start, alone = head.string, dedent(code)
    if head[1] in regex.findall(f"(?m)^{_HEADS[language]}", alone):
        return f"{start[: head.start()]}\n{alone}", alone  # with the prompt's imports and helpers
    # A body whose first line has lost its indent, as when a reply was trimmed.
    indent = "    " if code[:1].strip() else ""
    start = start.rstrip()
    return f"{start}\n{indent}{code}", f"{start}\n{code}", alone
