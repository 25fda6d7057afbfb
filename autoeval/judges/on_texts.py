"""A judge as a Python user calls it: on texts, with no run around it."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from autoeval.data.conversations import (
    keyed,
    message,
    text_columns,
    without_lone_surrogates,
)
from autoeval.data.readers.chunk import CellError
from autoeval.data.readers.messages import parse_context
from autoeval.errors import InputError
from autoeval.judges import opening
from autoeval.judges.base import Judge
from autoeval.judges.baselines import ColumnJudge
from autoeval.judges.reward import RewardJudge
from autoeval.runtime.store import Store
from data_schemas.judges import JudgeSettings
from data_schemas.messages import Conversation

Prompt = str | list[dict[str, Any]]  # a text, or a chat that ends with the user's message


def open_judge(judge: Any, settings: JudgeSettings | None = None) -> "OpenJudge":
    """Takes all that `--judge` does. A model is loaded when first used, and held until `close`."""
    opened = opening.open_judge(judge, settings=JudgeSettings.model_validate(settings or {}))
    if isinstance(opened, ColumnJudge):
        raise InputError(f"{opened.name} holds verdicts on past battles. Name another judge.")
    return OpenJudge(opened)


class OpenJudge:
    """One prompt may stand for that of every answer. None is a verdict that cannot be read."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge

    def rewards(self, prompts: Prompt | Iterable[Prompt], answers: Iterable[str]) -> list[Any]:
        """One for each answer. Only the gap between two answers to one prompt means anything."""
        self._judge.require("rewards")
        assert isinstance(self._judge, RewardJudge)
        if not (conversations := _conversations(prompts, answers)):
            return []
        with Store() as store:
            scored = self._judge.rewards(pl.DataFrame(keyed(conversations)), store)
        return scored["reward"].to_list()

    def votes(
        self, prompts: Prompt | Iterable[Prompt], answers_a: Iterable[str], answers_b: Iterable[str]
    ) -> list[Any]:
        """For each pair of answers, P(A wins)."""
        asked = prompts if isinstance(prompts, str) else list(prompts)
        a, b = (_conversations(asked, answers) for answers in (answers_a, answers_b))
        if len(a) != len(b):
            raise InputError(f"There are {len(a)} answers A and {len(b)} answers B. Give as many.")
        if not a:
            return []
        with Store() as store:
            battles = text_columns(a, b).with_columns(count=1)
            return self._judge.vote(battles, store)["vote"].to_list()

    def close(self) -> None:
        """Frees a loaded model."""
        self._judge.close()


def _conversations(prompts: Any, answers: Iterable[str]) -> list[Conversation]:
    texts = [answers] if isinstance(answers, str) else list(answers)
    listed = [prompts] if isinstance(prompts, str) else list(prompts)
    if isinstance(prompts, str) or (listed and isinstance(listed[0], dict)):
        listed = [prompts] * len(texts)
    if len(listed) != len(texts):
        raise InputError(
            f"There are {len(listed)} prompts for {len(texts)} answers. Give one for each answer, "
            "or a single text for all."
        )
    if odd := [text for text in texts if not isinstance(text, str)]:
        raise InputError(f"The answer {repr(odd[0])[:80]} is not text. Give each as a str.")
    return [
        (*_context(prompt), message("assistant", without_lone_surrogates(text)))
        for prompt, text in zip(listed, texts, strict=True)
    ]


def _context(prompt: Prompt) -> Conversation:
    if isinstance(prompt, str):
        return (message("user", without_lone_surrogates(prompt)),)
    try:
        context = parse_context("A prompt", prompt)
    except CellError as error:
        raise InputError(str(error)) from None
    if context[-1].role != "user":
        raise InputError("A chat must end with the user's message. Give its answer apart.")
    return context
