"""A user's own classifier: a function from a list of chats to a reward for each."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import numpy as np

from autoeval.data.conversations import chat_messages
from autoeval.errors import InputError, RunError
from autoeval.judges.base import Judge
from autoeval.judges.reward import RewardJudge
from autoeval.judges.scorer import Scorer, Scores
from autoeval.runtime.imports import imported
from data_schemas.judges import judge_name
from data_schemas.messages import Conversation


def imported_judge(path: str) -> Judge:
    return object_judge(imported(path), f"python:{path}")


def object_judge(classifier: Any, name: str | None = None) -> Judge:
    if not callable(classifier):
        from autoeval.judges.generative.readout import GenerativeJudge  # late: they import torch
        from autoeval.judges.generative.votes import as_judge

        if isinstance(classifier, GenerativeJudge):
            return as_judge(classifier)
        raise InputError(
            f"The judge {classifier!r} is neither a name nor callable. Give a name such as "
            "rm:MODEL, or a function from a list of chats to a reward for each."
        )
    name = name or judge_name(classifier)
    # Nothing else can tell whether its code or weights changed since the store was written.
    version = getattr(classifier, "version", None)
    identity = {"judge": name, "version": uuid4().hex if version in (None, "") else str(version)}
    judge = RewardJudge(name, _Scorer(name, classifier), identity, raw=True)
    if version in (None, ""):
        judge.unversioned = 'Give it an attribute such as `version = "1"`'
    return judge


class _Scorer(Scorer):
    def __init__(self, name: str, classifier: Callable[[list[Any]], Any]) -> None:
        self._name, self._classifier = name, classifier

    def score(self, conversations: Sequence[Conversation]) -> Scores:
        given = self._classifier([chat_messages(conversation) for conversation in conversations])
        try:
            rewards = np.array([float(reward) for reward in given])
        except (TypeError, ValueError):
            rewards = np.zeros(0)
        if len(rewards) != len(conversations):
            raise RunError(
                f"{self._name} was given {len(conversations)} chats, and returned "
                f"{repr(given)[:80]}. It must return one number for each."
            )
        return Scores(rewards, np.zeros(len(rewards), bool))
