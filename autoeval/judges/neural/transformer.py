"""Rewards from a transformers checkpoint: a one-label classifier, or a model that sees images."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import JsonValue

from autoeval.errors import InputError, RunError
from autoeval.judges.neural.prescribed import AS_IT_IS, Prescription
from autoeval.judges.scorer import Scorer, Scores
from autoeval.models.config_checks import no_reward_model
from autoeval.models.devices import (
    best_device,
    compute_dtype,
    free_memory,
    is_out_of_memory,
    needing_memory,
    reusing_memory,
)
from autoeval.models.encoding import Encoder, InputEncoder, Inputs
from autoeval.runtime.progress import note
from data_schemas.judges import ScoringPrecision
from data_schemas.messages import Conversation

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from autoeval.judges.neural.reward_model import RewardModel


def precision_key(precision: ScoringPrecision | None) -> dict[str, JsonValue]:
    """For a judge's identity. The default is left out, so that a pack from a GPU serves a CPU."""
    return {} if precision in (None, "auto") else {"precision": precision}


@dataclass(eq=False)
class TransformerScorer(Scorer):
    """A reward model that is loaded when it first scores.

    Attributes:
        model: A folder or a hub name.
        max_length: Tokens read of a conversation; by default the checkpoint's own limit.
        batch_tokens: The most tokens in one forward pass, padding included.
        precision: Of the backbone. The head is always float32.
        attention: The `attn_implementation` of transformers. Naming one turns packing off.
        trust_remote_code: Whether the checkpoint's own Python code may run.
        prescribed: What its authors ask of its input.
    """

    model: str | Path
    _: KW_ONLY
    revision: str | None = None
    max_length: int | None = None
    batch_tokens: int | None = None
    precision: ScoringPrecision = "auto"
    attention: str | None = None
    trust_remote_code: bool = False
    prescribed: Prescription = AS_IT_IS

    gpus = 1
    inspectable = True

    def score(self, conversations: Sequence[Conversation]) -> Scores:
        rewards = np.zeros(len(conversations))
        if not conversations:
            return Scores(rewards, np.zeros(0, dtype=bool))

        network, encoder = self._ready
        inputs = [encoder.encode(self.prescribed.shown(one)) for one in conversations]
        waiting = list(range(len(inputs)))
        with reusing_memory(network.model.device):
            while waiting:
                waiting = self._fill(rewards, inputs, waiting)
        if (broken := ~np.isfinite(rewards)).any():
            raise RunError(
                f"{self.model} gave a reward of {rewards[broken][0]} to {broken.sum()} of "
                f"{len(rewards)} conversations. Try precision float32; if that fails too, its "
                "weights are damaged."
            )
        return Scores(rewards, np.array([one.cut for one in inputs]))

    def loaded(self) -> tuple["PreTrainedModel", Encoder]:
        """The classifier and its encoder, to look inside."""
        network, encoder = self._ready
        if network.sees_images:
            raise InputError(
                f"{self.model} sees images, and only a text model can be inspected. Name a decoder "
                "reward model, or llm: with the readout verdict."
            )
        if self.precision == "int8":
            raise InputError(
                "A model in int8 has no gradients to inspect. Leave its precision unset."
            )
        assert isinstance(encoder, Encoder)
        return network.model, encoder

    def close(self) -> None:
        if vars(self).pop("_ready", None):
            free_memory()

    def _fill(self, rewards: np.ndarray, inputs: list[Inputs], waiting: list[int]) -> list[int]:
        """Scores the waiting inputs. If memory runs out, halves the batch and gives those left."""
        import torch

        from autoeval.models.packing import batch_tokens_on

        network, _ = self._ready
        device = network.model.device
        items = [[inputs[at]] for at in waiting]
        groups = network.batches(items, self.batch_tokens or batch_tokens_on(device), len(items))
        batches = [[waiting[at] for at in group] for group in groups]
        for done, batch in enumerate(batches):
            try:
                with torch.inference_mode():
                    rewards[batch] = network.rewards([inputs[at] for at in batch], device).tolist()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                tokens = sum(inputs[at].length for at in batch)
                if len(batch) == 1:
                    raise RunError(
                        f"{self.model} ran out of memory on one conversation of {tokens:,} tokens. "
                        "Lower its max_length, or free the device. Finished rewards are kept."
                    ) from error
                self.batch_tokens = tokens // 2
                note(f"Out of memory: going on with {self.batch_tokens:,} tokens a batch.")
                return [at for left in batches[done:] for at in left]
        return []

    @cached_property
    def _ready(self) -> tuple["RewardModel", InputEncoder]:
        with needing_memory():
            return self._load()

    def _load(self) -> tuple["RewardModel", InputEncoder]:
        import torch

        from autoeval.judges.neural.architectures import load_reward_model
        from autoeval.judges.neural.int8 import to_int8
        from autoeval.judges.neural.reward_model import Backbone
        from autoeval.models.placement import place

        device = best_device()
        dtype = compute_dtype(self.precision, device)
        saved = str(self.model), self.revision, self.trust_remote_code
        network = load_reward_model(Backbone(*saved, dtype=dtype, attention=self.attention))
        if network.new_weights:
            fault = (
                f"has {network.saved_labels} labels, and a reward model has one"
                if network.saved_labels
                else f"has no reward head ({min(network.new_weights)} is not in its weights)"
            )
            raise no_reward_model(self.model, fault)
        if not network.had_template:
            note(
                f"Warning: {self.model} has no chat template, so a plain one is used. If it was "
                "trained on another layout, save that in its folder as chat_template.jinja."
            )
        if network.float32_weights and dtype == torch.bfloat16:
            network.compute_in_bf16(device)
        if self.precision == "int8":
            if network.sees_images:
                raise InputError(f"int8 is for text models, not {self.model}. Leave it out.")
            to_int8(network.model.base_model, device)
        encoder = network.encoder(self.max_length, self.prescribed.max_length)
        place(network.model, str(self.model), "int8" if self.precision == "int8" else dtype)
        return network, encoder
