"""A language model behind an OpenAI-compatible server as the judge.

It compares two answers in both orders, or grades each answer alone.
"""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from pydantic import JsonValue

from autoeval.data.conversations import conversation_key, from_series, message
from autoeval.errors import InputError, brief
from autoeval.judges.base import Judge, in_both_orders
from autoeval.judges.generative import rubric
from autoeval.judges.generative.prompts import TWO_ANSWERS, filled, read_prompt, slot_texts
from autoeval.judges.reward import RewardJudge, as_stored
from autoeval.judges.scorer import Scorer, Scores
from autoeval.models.collect import collect_responses, plan_responses
from autoeval.models.responder import OWN_TEMPERATURE
from autoeval.models.served import ServedModel
from autoeval.runtime.hashing import digest
from autoeval.runtime.progress import note
from autoeval.runtime.spend import Account
from autoeval.runtime.store import Store
from data_schemas.judges import JudgeSettings
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings

PROMPT = (
    TWO_ANSWERS
    + "Reply only with [[A]] if answer A is better, [[B]] if answer B is better, or [[tie]]."
)

_MARKED = re.compile(r"\[\[\s*([^\[\]]{1,8}?)\s*\]\]")
_WORDS = {"a": 1.0, "b": 0.0, "c": 0.5, "tie": 0.5}
_GRADED = {"a>>b": 1.0, "a>b": 1.0, "a=b": 0.5, "b>a": 0.0, "b>>a": 0.0}  # Arena-Hard's
_PUNCTUATION = " \n.*\"'[]"
_VERDICT_TOKENS = 5


def api_judge(model: str, settings: JudgeSettings) -> Judge:
    return (ServerGrades if settings.readout == "rubric" else ServerJudge)(model, settings)


class _ServerSettings(TargetSettings):
    temperature: float = 0.0
    max_tokens: int = 1024


def _server_settings(model: str, settings: JudgeSettings) -> TargetSettings:
    if not (settings.base_url or os.environ.get("OPENAI_BASE_URL")):
        raise InputError(
            f"The judge api:{model} needs a server. Give --judge-base-url, such as "
            "http://localhost:8000/v1."
        )
    shared = settings.model_dump(exclude={"prompt", "readout", "labels"}, exclude_none=True)
    return _ServerSettings(model=f"api:{model}", name=f"the judge {model}", **shared)


class _Asked(ServedModel):
    """A reply without a verdict is not stored: the server may only have been busy."""

    def __init__(
        self, model: str, settings: TargetSettings, read: Callable[[Response], object]
    ) -> None:
        super().__init__(model, settings, logprobs=True)
        self._read = read
        # A run comes back to the same battles, and asks about each only once.
        self._unread: WeakKeyDictionary[Store, dict[str, Response]] = WeakKeyDictionary()

    def keeps(self, response: Response) -> bool:
        return super().keeps(response) and self._read(response) is not None

    def replies(
        self, questions: Mapping[str, Conversation], store: Store, account: Account | None = None
    ) -> dict[str, Response]:
        unread = self._unread.setdefault(store, {})
        new = {key: question for key, question in questions.items() if key not in unread}
        replies = collect_responses(self, new, store, account)
        unread |= {
            k: one for k, one in replies.items() if one.status != "error" and not self.keeps(one)
        }
        return {key: replies.get(key) or unread[key] for key in questions}


class ServerJudge(Judge):
    costly = True

    def __init__(self, model: str, settings: JudgeSettings) -> None:
        name, asked = f"api:{model}", _server_settings(model, settings)
        self._prompt = read_prompt(settings.prompt, PROMPT)
        self._server = _Asked(model, asked, read_verdict)
        super().__init__(
            name, {"judge": name, **self._server.identity, "prompt": digest(self._prompt)}
        )

    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        keys, questions = self._questions(battles)
        replies = self._server.replies(questions, store, account)
        _caution_of_temperature(self, replies)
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


class ServerGrades(RewardJudge):
    """The store keeps the replies, and not the grades read from them.

    So a run that is repeated sees its few failures among all the replies, and not on their own,
    where they would look like a server that fails on everything.
    """

    def __init__(self, model: str, settings: JudgeSettings) -> None:
        name, self._grader = f"api:{model}", _Grader(model, settings)
        super().__init__(name, self._grader, {"judge": name, **self._grader.identity}, raw=True)
        self._showed_a_reply = False

    def plan_rewards(self, table: pl.DataFrame, store: Store, account: Account) -> None:
        questions = self._questions(self._lookup(table, store)[1])
        plan_responses(self._grader, questions, _VERDICT_TOKENS, store, account)

    def remember(self, keys: Sequence[str], scores: Scores, store: Store) -> dict[str, str]:
        """An answer that has no grade in a pack is left to be asked about again."""
        graded = ~np.isnan(scores.rewards)
        kept = Scores(scores.rewards[graded], scores.cut[graded])
        return super().remember(list(compress(keys, graded)), kept, store)

    def _score_missing(
        self, missing: pl.DataFrame, store: Store, account: Account
    ) -> dict[str, str]:
        replies = self._grader.replies(self._questions(missing), store, account)
        _caution_of_temperature(self, replies)
        grades = {key: rubric.read_grade(one, self._grader.labels) for key, one in replies.items()}
        if failed := [replies[key] for key, grade in grades.items() if grade is None]:
            self._show(failed, len(grades))
        weighed = [grade.weighed for grade in grades.values() if grade]
        if 2 * sum(weighed) < len(weighed):
            self.caution(
                f"{self.name} gave no probabilities with most of its grades. Its rewards are the "
                "written grades, so more battles are ties."
            )
        return {
            key: as_stored(grade.value if grade else None, cut=False)
            for key, grade in grades.items()
        }

    def _questions(self, table: pl.DataFrame) -> dict[str, Conversation]:
        conversations = from_series(table["conversation"])
        return self._grader.questions(dict(zip(table["key"], conversations, strict=True)))

    def _show(self, failed: list[Response], asked: int) -> None:
        """Not among the cautions, which are published: a reply may quote someone's text."""
        if not self._showed_a_reply:
            self._showed_a_reply, reply = True, failed[0]
            example = f"was {brief(reply.text)!r}" if reply.text else f"has status {reply.status}"
            detail = f" ({reply.error})" if reply.error else ""
            note(
                f"{self.name} gave no grade that can be read to {len(failed):,} of {asked:,} "
                f"answers. One reply {example}{detail}."
            )


class _Grader(_Asked, Scorer):
    """Its replies are stored by the answer's key, so the rubric is in its identity."""

    def __init__(self, model: str, settings: JudgeSettings) -> None:
        self.labels = rubric.distinct_labels(settings.labels or rubric.GRADES)
        read = partial(rubric.read_grade, labels=self.labels)
        super().__init__(model, _server_settings(model, settings), read)
        self._prompt = read_prompt(settings.prompt, rubric.default_prompt(self.labels))

    @property
    def identity(self) -> dict[str, JsonValue]:
        return super().identity | {
            "readout": "rubric",
            "labels": list(self.labels),
            "prompt": digest(self._prompt),
        }

    def questions(self, conversations: Mapping[str, Conversation]) -> dict[str, Conversation]:
        return {
            key: (message("user", filled(self._prompt, rubric.fenced_texts(conversation))),)
            for key, conversation in conversations.items()
        }

    def score(self, conversations: Sequence[Conversation]) -> Scores:
        """NaN where the reply holds no grade. Nothing is kept."""
        keys = list(map(conversation_key, conversations))
        questions = self.questions(dict(zip(keys, conversations, strict=True)))
        with Store() as store:
            replies = self.replies(questions, store)
        grades = (rubric.read_grade(replies[key], self.labels) for key in keys)
        rewards = np.array([grade.value if grade else np.nan for grade in grades], np.float64)
        return Scores(rewards, np.zeros(len(keys), bool))


def _caution_of_temperature(judge: Judge, replies: Mapping[str, Response]) -> None:
    if any("temperature" in reply.changed for reply in replies.values()):
        judge.caution(OWN_TEMPERATURE.format(judge.name))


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
