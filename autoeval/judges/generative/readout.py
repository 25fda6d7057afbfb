"""A causal language model as a judge, read from its logits at the place of its verdict.

verdict      logit(Yes) - logit(No), for one answer
verdict_ab   logit(A) - logit(B), for two, averaged over both orders
likert       the expected rating under a softmax over the ratings' logits alone
rubric       the same for the grades of a rubric, as api: is asked for them
"""

from collections.abc import Sequence
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from autoeval.data.conversations import exchange
from autoeval.errors import InputError
from autoeval.judges.generative import rubric
from autoeval.judges.generative.prompts import (
    ONE_ANSWER,
    TWO_ANSWERS,
    filled,
    read_prompt,
    slot_texts,
)
from autoeval.models.causal import CausalModel
from autoeval.models.encoding import Inputs
from autoeval.models.tiny import tiny_causal_lm
from data_schemas.judges import JudgeSettings, JudgmentCheck, Readout
from data_schemas.messages import Conversation

# (prompt, response), or for verdict_ab (prompt, response A, response B); or as many conversations.
Item = Sequence[str] | Sequence[Conversation]

_LABELS: dict[Readout, tuple[str, ...]] = {
    "verdict": ("Yes", "No"),
    "verdict_ab": ("A", "B"),
    "likert": ("1", "2", "3", "4", "5"),
    "rubric": rubric.GRADES,
}
_SCALES = ("likert", "rubric")
_QUESTIONS: dict[Readout, str] = {
    "verdict": ONE_ANSWER + "Is this a correct and helpful answer? Reply only with {}.",
    "verdict_ab": TWO_ANSWERS + "Which answer is better? Reply only with {}.",
    "likert": ONE_ANSWER + "Rate the answer, from worst to best. Reply only with {}.",
}


class GenerativeJudge:
    """Pass one as the `judge` of any settings, or name it as `llm:MODEL`.

    The settings' `labels` and `prompt` belong to their `readout`; the others keep their defaults.
    """

    __module__ = "autoeval.judges.generative"  # as saved settings name it

    def __init__(self, causal: CausalModel, settings: JudgeSettings | None = None) -> None:
        self.causal, self.settings = causal, settings or JudgeSettings()
        self.readout: Readout = self.settings.readout or "verdict"
        self.encoder = causal.encoder(self.settings.max_length)
        self._tokens: dict[str, list[int]] = {}
        self.label_ids(self.readout)
        # Read once: a file that is edited during a run must not change the judge.
        self._prompt = read_prompt(self.settings.prompt, self._default_prompt(self.readout))

    @classmethod
    def from_causal_lm(
        cls, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, **settings: Any
    ) -> Self:
        """Keyword arguments are those of `JudgeSettings`: readout, labels, prompt, max_length."""
        return cls(CausalModel.holding(model, tokenizer), JudgeSettings(**settings))

    @classmethod
    def from_tiny(cls, seed: int = 0, **settings: Any) -> Self:
        """A tiny model with random weights. It knows nothing, and its confidence shows that."""
        return cls.from_causal_lm(*tiny_causal_lm(seed), **settings)

    def readouts(self) -> list[Readout]:
        """Those whose words are single tokens of this model."""
        return [name for name in get_args(Readout) if all(map(self._token_of, self._labels(name)))]

    def score(self, items: Sequence[Item], readout: Readout | None = None) -> NDArray[np.float64]:
        readout = readout or self.readout
        orders = [order for item in items for order in _orders(item, readout)]
        values = self.read([self.question(shown, readout).ids for shown in orders], readout)
        return (values[::2] - values[1::2]) / 2 if readout == "verdict_ab" else values

    def score_prefixes(self, item: Item, readout: Readout | None = None) -> NDArray[np.float64]:
        """The same readout at every token of the judging prompt. The last is the score."""
        if (readout := readout or self.readout) in _SCALES:
            raise InputError(
                f"A {readout} score is an expectation, not a direction, so it has no value at a "
                "prefix. Use the readout verdict or verdict_ab."
            )
        questions = [self.question(shown, readout).ids for shown in _orders(item, readout)]
        size, labels = min(map(len, questions)), self.label_ids(readout)
        logits = (self.causal.prefix_logits(ids, labels, size).double() for ids in questions)
        values, *swapped = (self._values(logits_tk.numpy(), readout) for logits_tk in logits)
        return (values - swapped[0]) / 2 if swapped else values

    def validate_judgment_position(
        self, items: Sequence[Item], k: int = 4, readout: Readout | None = None
    ) -> JudgmentCheck:
        """How often, over the first `k` items, the model's likeliest next token is a verdict."""
        readout = readout or self.readout
        if not (tried := [_conversations(item, readout) for item in items[:k]]):
            raise InputError("Checking a judge takes at least one item. Give some.")
        ids = self.label_ids(readout)
        questions = [self.question(shown, readout).ids for shown in tried]
        hits = sum(token in ids for token in self.causal.likeliest_next(questions))
        validated = 2 * hits >= len(tried)
        note = (
            f"{self.causal.name} would reply with {_either(self._labels(readout))} in {hits} of "
            f"{len(tried)} trials: confidence {hits / len(tried):.2f}."
        )
        if not validated:
            note += " Its scores compare words that it would not say, so do not rely on them."
        return JudgmentCheck(
            position=-1,
            validated=validated,
            confidence=hits / len(tried),
            k=len(tried),
            verdict_token_ids=ids,
            note=note,
        )

    def prompt(self, readout: Readout) -> str:
        return self._prompt if readout == self.readout else self._default_prompt(readout)

    def question(self, shown: Sequence[Conversation], readout: Readout) -> Inputs:
        """The judging prompt, up to the place of the verdict. Long texts lose their middles."""
        prompt = self.prompt(readout)
        whole = rubric.fenced_texts(*shown) if readout == "rubric" else slot_texts(*shown)
        return self.encoder.encode_question(whole, lambda texts: filled(prompt, texts))

    def label_ids(self, readout: Readout) -> list[int]:
        labels = self._labels(readout)
        if len(set(labels)) < len(labels) or (readout not in _SCALES and len(labels) != 2):
            raise InputError(
                f"{readout} cannot have the labels {list(labels)}. Give two different ones, "
                "or for likert and rubric two or more."
            )
        if len({label[0].isspace() for label in labels}) > 1:
            raise InputError(
                f"Only some of the labels {list(labels)} start with a space, which makes a word "
                "another token. Write them without spaces, as in --labels Yes,No."
            )
        for label in labels:
            if not self._token_of(label):
                raise InputError(
                    f"The verdict word {label!r} is not a single token of {self.causal.name}, so "
                    "no one logit stands for it. Choose other words with --labels."
                )
        return [self._token_of(label)[0] for label in labels]

    def read(self, questions: Sequence[list[int]], readout: Readout) -> NDArray[np.float64]:
        """The readout of each question, as it is shown."""
        return self._values(self.causal.label_logits(questions, self.label_ids(readout)), readout)

    def _values(self, logits_nk: NDArray[np.float64], readout: Readout) -> NDArray[np.float64]:
        if readout not in _SCALES:
            return logits_nk[:, 0] - logits_nk[:, 1]
        labels = self._labels(readout)
        worth_k = rubric.values_of(labels) if readout == "rubric" else range(1, len(labels) + 1)
        return np.asarray(softmax(logits_nk, axis=1) @ np.array(worth_k, float))

    def _default_prompt(self, readout: Readout) -> str:
        labels = self._labels(readout)
        if readout == "rubric":
            return rubric.default_prompt(labels)
        return _QUESTIONS[readout].replace("{}", _either(labels))

    def _labels(self, readout: Readout) -> tuple[str, ...]:
        if readout not in _LABELS:
            raise InputError(f"There is no readout {readout!r}. Use {_either(list(_LABELS))}.")
        return (self.settings.labels if readout == self.readout else None) or _LABELS[readout]

    def _token_of(self, label: str) -> list[int]:
        """The word's one token at the start of a reply; empty if it has no single one."""
        if (ids := self._tokens.get(label)) is None:
            ids = self._tokens[label] = self.encoder.reply_ids(label)
        return ids if len(ids) == 1 and ids[0] not in self.causal.tokenizer.all_special_ids else []


def _orders(item: Any, readout: Readout) -> list[list[Conversation]]:
    shown = _conversations(item, readout)
    return [shown, shown[::-1]] if readout == "verdict_ab" else [shown]


def _conversations(item: Any, readout: Readout) -> list[Conversation]:
    parts = item if isinstance(item, tuple | list) else ()
    texts = all(isinstance(part, str) for part in parts)
    shown = [exchange(parts[0], response) for response in parts[1:]] if texts else list(parts)
    size = 2 if readout == "verdict_ab" else 1
    if len(shown) != size or not all(isinstance(one, tuple | list) for one in shown):
        form = "response A, response B" if readout == "verdict_ab" else "response"
        raise InputError(f"An item for {readout} is (prompt, {form}). Give items of that form.")
    return shown


def _either(words: Sequence[str]) -> str:
    *others, last = (word.strip() for word in words)
    return f"{', '.join(others)} or {last}"
