"""Reasoning that was not set apart, as its markers are of no known format, or are gone."""

import re

_WORDS = "think|thought|reason|analysis|scratch|reflect|deliberat|monolog|ponder"
_NAME = rf"[^\s<>\[\]]{{0,20}}(?:{_WORDS})[^\s<>\[\]]{{0,20}}"

# An opening at the start, a closing anywhere, or a heading that some programs write in their place.
REASONING_MARKER = (
    rf"(?i)\A\s*(?:[<◁]{_NAME}[>▷]|(?-i:\[[A-Z_]*(?:{_WORDS.upper()})[A-Z_]*\]))"
    rf"|[<\[◁]\|?(?:/|end){_NAME}[>\]▷]|\A[\W_]*thinking(?:\.\.\.| process:)"
)

# A sentence that ends where the next begins, before any code. Real models have one in under 1% of
# their answers, and two answers that are run together in about half.
SEAM = (
    r"\A[^`]*(?:\p{Ll}{2}|[0-9)])[.!?]\)?"
    r"(?:\p{Lu}\p{Ll}*(?:[ ,'!]|\.?\z|\.\s)|#+ |\*\*\p{L}|```)"
)

# Whatever its name: a marked block that opens the text, and then words outside any.
_BLOCK = re.compile(
    r"\s*(?P<left>[<\[◁]+\|?)(?:begin_|start_)?(?P<name>[^\s<>\[\]|▷]{2,30})\|?[>\]▷]+"
    r".*(?P=left)(?:/|end_)(?P=name)\|?[>\]▷]+\s*[^\s<\[]",
    re.DOTALL | re.IGNORECASE,
)
_MARKUP = {"html", "svg", "div", "p", "b", "i", "code", "pre", "table", "h1", "h2", "h3", "strong"}


def opens_with_block(text: str) -> bool:
    found = _BLOCK.match(text)
    return found is not None and found["name"].lower() not in _MARKUP
