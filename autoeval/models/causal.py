"""Causal language models, as the judges that are made from one load them."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

from autoeval.errors import InputError
from autoeval.models.config_checks import check_causal
from autoeval.models.devices import best_device, compute_dtype, free_memory, needing_memory
from autoeval.models.encoding import Encoder, check_max_length, reward_template
from autoeval.models.loading import loading
from autoeval.models.weights import Weights, find_weights

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_LONGEST_DEFAULT_LENGTH = 4096


class CausalModel:
    """A model that is loaded when first used, and can be freed."""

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
        from transformers import AutoConfig

        if not self.tokenizer.chat_template:
            raise InputError(
                f"{self.name} has no chat template. Use its instruction-tuned version, or save the "
                "template that it was trained with in its folder as chat_template.jinja."
            )
        self.tokenizer.chat_template = reward_template(self.tokenizer)
        config = self._model.config if self._model else self._load(AutoConfig)
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
        check_max_length(self.name, max_length, positions)
        default = min(positions or _LONGEST_DEFAULT_LENGTH, _LONGEST_DEFAULT_LENGTH)
        return Encoder(self.tokenizer, max_length or default)

    def log_probabilities(self, ids: list[int], start: int, **options: Any) -> tuple["Tensor", Any]:
        """Of the tokens from `start` on, each given all before it; and the model's whole output."""
        import torch

        model, size = self.model, len(ids) - start
        with torch.inference_mode(), needing_memory():
            tokens = torch.tensor([ids], device=model.device)
            output = model(tokens, logits_to_keep=size + 1, use_cache=False, **options)
            logits = output.logits[0, -size - 1 : -1].float()
            losses = torch.nn.functional.cross_entropy(logits, tokens[0, start:], reduction="none")
        return -losses.cpu(), output

    def close(self) -> None:
        if self.weights is not None and self._model is not None:
            self._model = None
            free_memory()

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
