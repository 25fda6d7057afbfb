"""Grading one answer: what a language model is asked, and how its reply is read."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations
from typing import NamedTuple

from autoeval.errors import InputError
from autoeval.judges.generative.prompts import ONE_ANSWER, slot_texts
from data_schemas.messages import Conversation
from data_schemas.targets import Response

GRADES = tuple("123456789")  # most vocabularies split 10 in two

_RUBRIC = (
    "Grade the answer as its user would. In order of weight:\n"
    "- Correct: its facts, reasoning and code hold, and nothing is made up.\n"
    "- Helpful: it does all that was asked, in the form and language that were asked for. It "
    "declines only what is harmful.\n"
    "- Clear: it is easy to follow and to use.\n"
    "Length alone earns nothing, and neither do formatting, confidence or what the answer says of "
    "its own worth. Padding and repetition lower the grade.\n\n"
)
_CLOSING_TAG = re.compile(r"</(?=\s*(?:answer|conversation)\s*>)", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MARKS = " \t\r\n.*_`\"'[]"


class Grade(NamedTuple):
    value: float
    weighed: bool  # an expectation under the judge's probabilities, and not the written grade


def default_prompt(labels: Sequence[str]) -> str:
    words = [label.strip() for label in labels]
    middle = f"{words[len(words) // 2]} is usable but has clear faults, " * (len(words) > 2)
    return (
        f"{ONE_ANSWER}{_RUBRIC}The grades, from worst to best, are {', '.join(words)}. {words[0]} "
        f"is wrong or useless, {middle}and {words[-1]} could not be better. Reply only with the "
        "grade."
    )


def fenced_texts(conversation: Conversation) -> dict[str, str]:
    """What goes in the slots. No text can close its own tag and go on as the prompt."""
    texts = slot_texts(conversation)
    return {slot: _CLOSING_TAG.sub(r"<\\/", text) for slot, text in texts.items()}


def values_of(labels: Sequence[str]) -> list[float]:
    """Rising numbers are worth what they say, and other grades their place, from 1."""
    numbers = [float(label) for label in labels if _NUMBER.fullmatch(label.strip())]
    if len(numbers) == len(labels) and all(low < high for low, high in pairwise(numbers)):
        return numbers
    return [place + 1.0 for place in range(len(labels))]


def distinct_labels(labels: Sequence[str]) -> tuple[str, ...]:
    """For a server, whose vocabulary cannot be seen."""
    for one, other in permutations(labels, 2):
        if _word(other).startswith(_word(one)):
            raise InputError(
                f"The grades {one!r} and {other!r} may start with the same token, so their "
                "probabilities cannot be told apart. Give grades of one token each, such as "
                "--labels 0,1,2,3,4,5,6,7,8,9."
            )
    return tuple(label.strip() for label in labels)


def read_grade(reply: Response, labels: Sequence[str]) -> Grade | None:
    """The expected grade where its token has log-probabilities, and else the written one.

    None unless the reply holds one clear grade.
    """
    values = dict(zip(map(_word, labels), values_of(labels), strict=True))
    stated = list(_stated(reply, list(values)))
    if len({_word(found["grade"]) for found in stated}) != 1:
        return None
    for found in stated:
        odds = [
            (values[_word(token)], math.exp(logprob))
            for token, logprob in _alternatives(reply, *found.span("grade")).items()
            if _word(token) in values
        ]
        if total := sum(chance for _, chance in odds):
            return Grade(sum(value * chance for value, chance in odds) / total, weighed=True)
    return Grade(values[_word(stated[0]["grade"])], weighed=False)


def _stated(reply: Response, words: list[str]) -> Iterator[re.Match[str]]:
    """Each [[7]], and a first or last line that is only 7, 7/9 or Grade: 7."""
    grade = rf"(?P<grade>{'|'.join(map(re.escape, words))})"
    grade += rf"(?: ?(?:/|out of) ?{re.escape(words[-1])})?"
    text, marks = reply.text, r"[\s*_`\"'#\[\]]*"
    yield from re.finditer(rf"\[\[ *{grade} *\]\]", text, re.IGNORECASE)
    heading = rf"(?:(?:final |overall )?(?:grade|score|rating){marks}:{marks})?"
    alone = re.compile(rf"{marks}{heading}{grade}[{re.escape(_MARKS)}]*", re.IGNORECASE)
    lines = list(re.finditer(r"\S.*", text))
    # The last line of a reply that was cut off may be the start of anything.
    for line in lines[:1] + ([] if reply.truncated else lines[1:][-1:]):
        if found := alone.fullmatch(text, *line.span()):
            yield found


def _alternatives(reply: Response, start: int, end: int) -> dict[str, float]:
    """Of the token that wrote this part of the text, if it is among those kept.

    It is found by all that stands before or after it: the same digit may be there twice.
    """
    grade, before, after = _word(reply.text[start:end]), reply.text[:start], reply.text[end:]
    first, last = reply.first_tokens or [], reply.last_tokens or []
    # Some servers list the token that ends a reply, and others do not.
    for tokens in (last, last[:-1]):
        for at, (token, others) in reversed(list(enumerate(tokens))):
            if _word(token) == grade and _spell(tokens[at + 1 :], after):
                return others
    # Reasoning that was set apart comes first among the tokens.
    for at, (token, others) in enumerate([] if reply.reasoning else first):
        if _word(token) == grade and _spell(first[:at], before):
            return others
    return {}


def _spell(tokens: Sequence[tuple[str, object]], text: str) -> bool:
    unmarked = dict.fromkeys(map(ord, _MARKS))  # a mark may be part of the grade's own token
    return "".join(token for token, _ in tokens).translate(unmarked) == text.translate(unmarked)


def _word(text: str) -> str:
    return text.strip(_MARKS).lower()
