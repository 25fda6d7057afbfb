"""Rewards from any transformers checkpoint that classifies a sequence into one number."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from autoeval.errors import InputError, RunError
from autoeval.judges.encoding import Encoder
from autoeval.judges.scorer import Scores
from autoeval.progress import note
from data_schemas.finetune import Precision
from data_schemas.messages import Conversation

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_CPU_BATCH_TOKENS = 2048  # a CPU gains nothing from more, and pays for the padding
_GPU_BATCH_TOKENS = 16384


class TransformerScorer:
    """A reward model that is loaded when it first scores.

    Args:
        model: A folder or a hub name.
        max_length: Tokens read of a conversation; by default the checkpoint's own limit.
        batch_tokens: The most tokens in one forward pass, padding included.
        device: A torch device; by default the accelerator, if there is one.
        precision: Of the backbone. The head is always float32.
        attention: The `attn_implementation` of transformers.
        trust_remote_code: Whether the checkpoint's own Python code may run.
    """

    def __init__(
        self,
        model: str | Path,
        *,
        revision: str | None = None,
        max_length: int | None = None,
        batch_tokens: int | None = None,
        device: str | None = None,
        precision: Precision = "auto",
        attention: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        self._name = str(model)
        self._revision = revision
        self._max_length = max_length
        self._batch_tokens = batch_tokens
        self._device = device
        self._precision = precision
        self._attention = attention
        self._trust_remote_code = trust_remote_code
        self._loaded: tuple[PreTrainedModel, Encoder] | None = None

    def score(self, conversations: Sequence[Conversation]) -> Scores:
        rewards = np.zeros(len(conversations))
        if not conversations:
            return Scores(rewards, np.zeros(0, dtype=bool))

        import torch

        from autoeval.judges.classifier import batches_by_length, rewards_of

        model, encoder = self.loaded()
        encoded = [encoder.encode(conversation) for conversation in conversations]
        budget = _CPU_BATCH_TOKENS if model.device.type == "cpu" else _GPU_BATCH_TOKENS
        lengths = [len(ids) for ids, _ in encoded]
        for batch in batches_by_length(lengths, self._batch_tokens or budget):
            with torch.inference_mode():
                reward_n = rewards_of(model, [encoded[at].ids for at in batch], model.device)
            rewards[batch] = reward_n.tolist()
        if (broken := ~np.isfinite(rewards)).any():
            raise RunError(
                f"{self._name} gave a reward of {rewards[broken][0]} to {broken.sum()} of "
                f"{len(rewards)} conversations. Try precision float32; if that fails too, its "
                "weights are damaged."
            )
        return Scores(rewards, np.array([cut for _, cut in encoded]))

    def loaded(self) -> tuple["PreTrainedModel", Encoder]:
        self._loaded = self._loaded or self._load()
        return self._loaded

    def close(self) -> None:
        if self._loaded is None:
            return

        import torch

        on_accelerator = self._loaded[0].device.type != "cpu"
        self._loaded = None
        gc.collect()
        if on_accelerator:
            torch.accelerator.empty_cache()

    def _load(self) -> tuple["PreTrainedModel", Encoder]:
        import torch

        from autoeval.judges.classifier import compute_dtype, load_classifier

        accelerator = torch.accelerator.current_accelerator(check_available=True)
        device = torch.device(self._device or accelerator or "cpu")
        classifier = load_classifier(
            self._name,
            dtype=compute_dtype(self._precision, device),
            attention=self._attention,
            trust_remote_code=self._trust_remote_code,
            revision=self._revision,
        )
        if classifier.saved_labels != 1:
            fault = (
                f"has {classifier.saved_labels} labels, and a reward model has one"
                if classifier.saved_labels
                else f"has no reward head ({min(classifier.new_weights)} is not in its weights)"
            )
            raise InputError(
                f"{self._name} {fault}. Choose a reward model, or train one from it: "
                f"autoeval train VOTES --backbone {self._name} --out DIR"
            )
        if not classifier.had_template:
            note(
                f"Warning: {self._name} has no chat template, so a plain one is used. If it was "
                "trained on another layout, save that in its folder as chat_template.jinja."
            )
        torch.nn.Module.to(classifier.model, device)
        return classifier.model, classifier.encoder(self._max_length)
