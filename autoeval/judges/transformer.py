"""Rewards from a transformers checkpoint: a one-label classifier, or a model that sees images."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from autoeval.errors import InputError, RunError
from autoeval.judges.encoding import Encoder, InputEncoder
from autoeval.judges.scorer import Scores
from autoeval.progress import note
from data_schemas.finetune import Precision
from data_schemas.messages import Conversation

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from autoeval.judges.reward_model import RewardModel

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
        self._loaded: tuple[RewardModel, InputEncoder] | None = None

    def score(self, conversations: Sequence[Conversation]) -> Scores:
        rewards = np.zeros(len(conversations))
        if not conversations:
            return Scores(rewards, np.zeros(0, dtype=bool))

        import torch

        from autoeval.judges.classifier import batches_by_length

        network, encoder = self._ready()
        device = network.model.device
        inputs = [encoder.inputs(conversation) for conversation in conversations]
        budget = _CPU_BATCH_TOKENS if device.type == "cpu" else _GPU_BATCH_TOKENS
        for batch in batches_by_length(
            [one.length for one in inputs], self._batch_tokens or budget
        ):
            with torch.inference_mode():
                reward_n = network.rewards([inputs[at] for at in batch], device)
            rewards[batch] = reward_n.tolist()
        if (broken := ~np.isfinite(rewards)).any():
            raise RunError(
                f"{self._name} gave a reward of {rewards[broken][0]} to {broken.sum()} of "
                f"{len(rewards)} conversations. Try precision float32; if that fails too, its "
                "weights are damaged."
            )
        return Scores(rewards, np.array([one.cut for one in inputs]))

    def loaded(self) -> tuple["PreTrainedModel", Encoder]:
        """The classifier and its encoder, to look inside."""
        network, encoder = self._ready()
        if network.sees_images:
            raise InputError(
                f"{self._name} sees images, and only a text model can be inspected. Name a decoder "
                "reward model, or llm: with the readout verdict."
            )
        assert isinstance(encoder, Encoder)
        return network.model, encoder

    def close(self) -> None:
        if self._loaded is None:
            return

        import torch

        on_accelerator = self._loaded[0].model.device.type != "cpu"
        self._loaded = None
        gc.collect()
        if on_accelerator:
            torch.accelerator.empty_cache()

    def _ready(self) -> tuple["RewardModel", InputEncoder]:
        self._loaded = self._loaded or self._load()
        return self._loaded

    def _load(self) -> tuple["RewardModel", InputEncoder]:
        import torch

        from autoeval.judges.architectures import load_reward_model
        from autoeval.judges.classifier import Classifier, compute_dtype
        from autoeval.judges.dual_encoder import DualEncoder

        accelerator = torch.accelerator.current_accelerator(check_available=True)
        device = torch.device(self._device or accelerator or "cpu")
        dtype = compute_dtype(self._precision, device)
        network = load_reward_model(
            self._name,
            dtype=dtype,
            attention=self._attention,
            trust_remote_code=self._trust_remote_code,
            revision=self._revision,
        )
        if network.new_weights:
            labels = network.saved_labels if isinstance(network, Classifier) else None
            fault = (
                f"has {labels} labels, and a reward model has one"
                if labels
                else f"has no reward head ({min(network.new_weights)} is not in its weights)"
            )
            raise InputError(
                f"{self._name} {fault}. Choose a reward model, or train one from it: "
                f"autoeval train VOTES --backbone {self._name} --out DIR"
            )
        if isinstance(network, Classifier) and not network.had_template:
            note(
                f"Warning: {self._name} has no chat template, so a plain one is used. If it was "
                "trained on another layout, save that in its folder as chat_template.jinja."
            )
        if isinstance(network, DualEncoder) and dtype == torch.bfloat16:
            network.compute_in_bf16(device)
        torch.nn.Module.to(network.model, device)
        return network, network.encoder(self._max_length)
