"""A language model behind an OpenAI-compatible server as the judge, asked in both orders."""

import math
import os
import re

import polars as pl

from autoeval.data.conversations import conversation_key, from_series, message
from autoeval.errors import InputError
from autoeval.judges.base import Judge, in_both_orders
from autoeval.judges.generative.prompts import TWO_ANSWERS, filled, read_prompt, slot_texts
from autoeval.models.collect import collect_responses, plan_responses
from autoeval.models.served import ServedModel
from autoeval.runtime.hashing import digest
from autoeval.runtime.spend import Account
from autoeval.runtime.store import Store
from data_schemas.judges import JudgeSettings
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings

PROMPT = (
    TWO_ANSWERS
    + "Reply only with [[A]] if answer A is better, [[B]] if answer B is better, or [[tie]]."
)

_DEFAULTS = {"temperature": 0.0, "max_tokens": 1024}
_MARKED = re.compile(r"\[\[\s*([^\[\]]{1,8}?)\s*\]\]")
_WORDS = {"a": 1.0, "b": 0.0, "c": 0.5, "tie": 0.5}
_GRADED = {"a>>b": 1.0, "a>b": 1.0, "a=b": 0.5, "b>a": 0.0, "b>>a": 0.0}  # Arena-Hard's
_PUNCTUATION = " \n.*\"'[]"
_VERDICT_TOKENS = 5


class ServerJudge(Judge):
    costly = True

    def __init__(self, model: str, settings: JudgeSettings) -> None:
        name = f"api:{model}"
        if not (settings.base_url or os.environ.get("OPENAI_BASE_URL")):
            raise InputError(
                f"The judge {name} needs a server. Give --judge-base-url, such as "
                "http://localhost:8000/v1."
            )
        self._prompt = read_prompt(settings.prompt, PROMPT)
        shared = _DEFAULTS | settings.model_dump(exclude={"prompt"}, exclude_none=True)
        asked = TargetSettings.model_validate(
            {"model": name, "name": f"the judge {model}", **shared}
        )
        self._server = ServedModel(model, asked, logprobs=True)
        super().__init__(
            name, {"judge": name, **self._server.identity, "prompt": digest(self._prompt)}
        )

    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        keys, questions = self._questions(battles)
        replies = collect_responses(self._server, questions, store, account)
        return in_both_orders(battles, [read_verdict(replies[key]) for key in keys])

    def plan(self, battles: pl.DataFrame, store: Store, account: Account) -> None:
        questions = self._questions(battles)[1]
        plan_responses(self._server, questions, _VERDICT_TOKENS, store, account)

    def _questions(self, battles: pl.DataFrame) -> tuple[list[str], dict[str, Conversation]]:
        """A key for each battle as seated, then for each swapped; and the distinct questions."""
        a, b = (from_series(battles[f"conversation_{seat}"]) for seat in "ab")
        questions = [
            (message("user", filled(self._prompt, slot_texts(*shown))),)
            for shown in zip(a + b, b + a, strict=True)
        ]
        keys = [conversation_key(question) for question in questions]
        return keys, dict(zip(keys, questions, strict=True))


def read_verdict(reply: Response) -> float | None:
    """P(the first answer wins), from the verdict's log-probabilities where there are any.

    None unless the reply holds one clear verdict.
    """
    marked = {mark.lower().replace(" ", "") for mark in _MARKED.findall(reply.text)}
    verdicts = marked & (_WORDS | _GRADED).keys() or {_word(reply.text)} & _WORDS.keys()
    if len(verdicts) != 1:
        return None
    (verdict,) = verdicts
    chosen = [choices for token, choices in reply.last_tokens or [] if _word(token) == verdict]
    # Elsewhere in a longer reply, "A" may be an article or a mention and not the verdict.
    if chosen and _word(reply.text).endswith(verdict):
        odds = [
            (_WORDS[_word(t)], math.exp(p)) for t, p in chosen[-1].items() if _word(t) in _WORDS
        ]
        if total := sum(chance for _, chance in odds):
            return sum(share * chance for share, chance in odds) / total
    return (_WORDS | _GRADED)[verdict]


def _word(text: str) -> str:
    return text.strip(_PUNCTUATION).lower()
