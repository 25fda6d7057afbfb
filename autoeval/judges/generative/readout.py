"""A causal language model as a judge, read from its logits at the place of its verdict.

verdict      logit(Yes) - logit(No), for one answer
verdict_ab   logit(A) - logit(B), for two, averaged over both orders
likert       the expected rating under a softmax over the ratings' logits alone
rubric       the same for the grades of a rubric, as api: is asked for them
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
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
from autoeval.models.devices import needing_memory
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
        return np.array([self._read(item, readout, positions=1)[-1] for item in items], np.float64)

    def score_prefixes(self, item: Item, readout: Readout | None = None) -> NDArray[np.float64]:
        """The same readout at every token of the judging prompt. The last is the score."""
        if (readout := readout or self.readout) in _SCALES:
            raise InputError(
                f"A {readout} score is an expectation, not a direction, so it has no value at a "
                "prefix. Use the readout verdict or verdict_ab."
            )
        return self._read(item, readout, positions=0)

    def validate_judgment_position(
        self, items: Sequence[Item], k: int = 4, readout: Readout | None = None
    ) -> JudgmentCheck:
        """How often, over the first `k` items, the model's likeliest next token is a verdict."""
        readout = readout or self.readout
        if not (tried := [_conversations(item, readout) for item in items[:k]]):
            raise InputError("Checking a judge takes at least one item. Give some.")
        ids = self.label_ids(readout)
        logits = (self._logits(self.question(shown, readout).ids, ids, 1) for shown in tried)
        hits = sum(int(row.argmax()) in ids for row in logits)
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

    def read_shown(self, question: list[int], readout: Readout, positions: int) -> Tensor:
        """The readout of one question at its last so many positions; 0 is all of them."""
        ids = self.label_ids(readout)
        # The move comes first, as Apple's GPUs have no float64.
        logits_tk = self._logits(question, ids, positions)[:, ids].cpu().double()
        if readout == "rubric":
            values_k = torch.tensor(rubric.values_of(self._labels(readout)), dtype=torch.float64)
            return logits_tk.softmax(dim=-1) @ values_k
        if readout == "likert":
            return logits_tk.softmax(dim=-1) @ torch.arange(1.0, len(ids) + 1).double()
        return logits_tk[:, 0] - logits_tk[:, 1]

    def _read(self, item: Item, readout: Readout, positions: int) -> NDArray[np.float64]:
        shown = _conversations(item, readout)
        values = self.read_shown(self.question(shown, readout).ids, readout, positions)
        if readout == "verdict_ab":
            swapped = self.read_shown(self.question(shown[::-1], readout).ids, readout, positions)
            size = min(len(values), len(swapped))
            values = (values[-size:] - swapped[-size:]) / 2
        return values.numpy()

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

    @needing_memory()
    def _logits(self, question: list[int], label_ids: list[int], positions: int) -> Tensor:
        model = self.causal.model
        tokens = torch.tensor([question], device=model.device)
        with torch.inference_mode(), _in_float32(model.get_output_embeddings(), label_ids):
            logits: Tensor = model(tokens, logits_to_keep=positions, use_cache=False).logits
        return logits[0, -positions:]


@contextmanager
def _in_float32(head: Any, label_ids: list[int]) -> Iterator[None]:
    """Projects on the verdict words in float32: bf16 would round close logits to equal ones."""

    def project(_: nn.Module, inputs: tuple[Tensor, ...], logits: Tensor) -> Tensor:
        bias = None if head.bias is None else head.bias[label_ids].float()
        logits = logits.float()
        logits[..., label_ids] = nn.functional.linear(
            inputs[0].to(logits), head.weight[label_ids].float(), bias
        )
        return logits

    with head.register_forward_hook(project):
        yield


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
