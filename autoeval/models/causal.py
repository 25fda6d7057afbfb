"""Causal language models, as the judges that are made from one load them."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from autoeval.errors import InputError
from autoeval.models.config_checks import check_causal
from autoeval.models.devices import (
    Batches,
    best_device,
    compute_dtype,
    free_memory,
    needing_memory,
    reusing_memory,
)
from autoeval.models.encoding import Encoder, check_max_length, reward_template
from autoeval.models.loading import loading
from autoeval.models.weights import Weights, find_weights

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_LONGEST_DEFAULT_LENGTH = 4096
_MOST_SEQUENCES = 256  # in one pass


class CausalModel:
    """A model that is loaded when first used, and can be freed."""

    gpus = 1
    inspectable = True

    def __init__(
        self, name: str, revision: str | None = None, trusted: bool = False, float32: bool = False
    ) -> None:
        self.name = name
        self.weights: Weights | None = find_weights(name, "config.json", revision)
        check_causal(name, self.weights)
        self._checkpoint = self.weights.checkpoint(trusted)
        self._float32 = float32
        self._model: PreTrainedModel | None = None

    @classmethod
    def holding(cls, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase") -> Self:
        """For a model that is already in memory, and stays there."""
        held = cls.__new__(cls)
        held.name, held.weights = model.name_or_path or type(model).__name__, None
        held._model, held.tokenizer = model.eval(), tokenizer
        return held

    def __getstate__(self) -> dict[str, Any]:
        """A worker loads saved weights for itself."""
        return self.__dict__ | ({"_model": None} if self.weights else {})

    @property
    def version(self) -> str | None:
        """None for a model in memory, whose weights may change unseen."""
        return self.weights.version if self.weights else None

    @cached_property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        from transformers import AutoTokenizer

        return cast("PreTrainedTokenizerBase", self._load(AutoTokenizer))

    @property
    def model(self) -> "PreTrainedModel":
        if self._model is None:
            self._model = self._load_model()
        return self._model

    def encoder(self, max_length: int | None) -> Encoder:
        """Needs the model's own chat template: a guessed one would change every score."""
        if not self.tokenizer.chat_template:
            raise InputError(
                f"{self.name} has no chat template. Use its instruction-tuned version, or save the "
                "template that it was trained with in its folder as chat_template.jinja."
            )
        self.tokenizer.chat_template = reward_template(self.tokenizer)
        positions = self._positions
        check_max_length(self.name, max_length, positions)
        default = min(positions or _LONGEST_DEFAULT_LENGTH, _LONGEST_DEFAULT_LENGTH)
        return Encoder(self.tokenizer, max_length or default)

    def expect(self, max_length: int) -> None:
        """For a model that is given the ids of another's encoder."""

    def likeliest_next(self, questions: Sequence[list[int]]) -> list[int]:
        return [int(self._last_logits(ids, 1).argmax()) for ids in questions]

    def label_logits(
        self, questions: Sequence[list[int]], label_ids: list[int]
    ) -> NDArray[np.float64]:
        """A row for each question: the logits of these tokens as its next, up to a constant."""
        head = self.model.get_output_embeddings()
        rows = self._read(
            questions,
            [1] * len(questions),
            lambda _, state_1d: _project(head, state_1d, label_ids),
            lambda at: self.prefix_logits(questions[at], label_ids, 1),
        )
        return np.array(rows).reshape(len(questions), len(label_ids))

    def prefix_logits(self, ids: list[int], label_ids: list[int], positions: int) -> "Tensor":
        """The logits of these tokens at the last so many positions."""

        def in_float32(head: Any, inputs: tuple["Tensor", ...], logits: "Tensor") -> "Tensor":
            logits = logits.float()
            logits[..., label_ids] = _project(head, inputs[0], label_ids).to(logits)
            return logits

        # In a hook, since a model may go on to scale or cap what its head gives.
        with self.model.get_output_embeddings().register_forward_hook(in_float32):
            return self._last_logits(ids, positions)[:, label_ids].cpu()

    def response_log_probabilities(
        self, sequences: Sequence[list[int]], starts: Sequence[int]
    ) -> list[NDArray[np.float64]]:
        """Of each sequence's tokens from its start on."""
        head = self.model.get_output_embeddings()
        return self._read(
            sequences,
            [len(ids) - start + 1 for ids, start in zip(sequences, starts, strict=True)],
            lambda at, state_td: _log_p(head(state_td[:-1]), sequences[at][starts[at] :]),
            lambda at: self.log_probabilities(sequences[at], starts[at])[0],
        )

    def log_probabilities(self, ids: list[int], start: int, **options: Any) -> tuple["Tensor", Any]:
        """Of the tokens from `start` on, each given all before it; and the model's whole output."""
        import torch

        model, size = self.model, len(ids) - start
        with torch.inference_mode(), needing_memory():
            tokens = torch.tensor([ids], device=model.device)
            output = model(tokens, logits_to_keep=size + 1, use_cache=False, **options)
            return _log_p(output.logits[0, -size - 1 : -1], ids[start:]), output

    def close(self) -> None:
        if self.weights is not None and self._model is not None:
            self._model = None
            free_memory()

    @property
    def _positions(self) -> int | None:
        from transformers import AutoConfig

        config = self._model.config if self._model else self._load(AutoConfig)
        return getattr(config.get_text_config(), "max_position_embeddings", None)

    @cached_property
    def _batches(self) -> Batches:
        return Batches(_MOST_SEQUENCES)

    def _read(
        self,
        sequences: Sequence[list[int]],
        counts: list[int],
        from_states: Callable[[int, "Tensor"], "Tensor"],
        alone: Callable[[int], "Tensor"],
    ) -> list[NDArray[np.float64]]:
        """Something of each sequence, given its place and the last states of its last `counts`.

        A model that cannot be packed gives it `alone`, from its own forward pass.
        """
        import torch

        from autoeval.models import packing

        model, found = self.model, dict[int, "Tensor"]()

        def together(batch: Sequence[int]) -> list["Tensor"]:
            read = [counts[at] for at in batch]
            packed = packing.pack([sequences[at] for at in batch], model.device, read)
            return list(map(from_states, batch, packing.packed_states(model, packed).split(read)))

        capped = getattr(model.config, "final_logit_softcapping", None)  # more than its head does
        enabled = nullcontext() if capped else packing.enable_packing(model)
        with enabled, torch.inference_mode(), needing_memory(), reusing_memory(model.device):
            if packing.is_packing(model):
                budget, items = packing.batch_tokens_on(model.device), [[ids] for ids in sequences]
                for batch in packing.packed_batches(items, budget, _MOST_SEQUENCES):
                    found.update(self._batches.run(batch, together))
            else:
                found = {at: alone(at) for at in range(len(sequences))}
        # The move comes first, as Apple's GPUs have no float64.
        return [found[at].cpu().double().numpy() for at in range(len(sequences))]

    def _last_logits(self, ids: list[int], positions: int) -> "Tensor":
        import torch

        with torch.inference_mode(), needing_memory():
            tokens = torch.tensor([ids], device=self.model.device)
            logits: Tensor = self.model(tokens, logits_to_keep=positions, use_cache=False).logits
        return logits[0, -positions:]

    def _load_model(self) -> Any:
        from transformers import AutoModelForCausalLM

        from autoeval.models.placement import place

        model, report = self._load(
            AutoModelForCausalLM,
            dtype=compute_dtype("float32" if self._float32 else "auto", best_device()),
            output_loading_info=True,
        )
        if report["missing_keys"]:
            raise InputError(
                f"{self.name} is not a complete causal language model: it lacks weights, such as "
                f"{min(report['missing_keys'])}. For a reward model, use rm: instead."
            )
        return place(model, self.name).eval()

    def _load(self, kind: Any, **options: object) -> Any:
        with loading(self.name, "a causal language model"):
            return self._checkpoint.load(kind, **options)


def _project(head: Any, states: "Tensor", label_ids: list[int]) -> "Tensor":
    """On those rows of the head, in float32: bf16 would round close logits to equal ones."""
    weight_kd: Tensor = head.weight[label_ids].float()
    logits = states.to(weight_kd) @ weight_kd.T
    return logits if head.bias is None else logits + head.bias[label_ids].float()


def _log_p(logits_tv: "Tensor", ids: list[int]) -> "Tensor":
    return logits_tv.float().log_softmax(dim=-1)[range(len(ids)), ids].cpu()
