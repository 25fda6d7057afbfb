"""A transformers model that the caller holds, perhaps in the middle of training it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from pydantic import JsonValue
from transformers import PreTrainedTokenizerBase

from autoeval.errors import InputError
from autoeval.models.responder import Responses, sampling_identity
from autoeval.runtime.spend import Account
from autoeval.targets.chat_format import ChatFormat
from autoeval.targets.kinds import folder_name
from autoeval.targets.transformers_model import TransformersTarget, stops_only
from autoeval.targets.visual_format import VisualFormat
from data_schemas.messages import Conversation
from data_schemas.targets import TargetSettings


class InMemoryTarget(TransformersTarget):
    """Only a `revision` can tell that its weights are as in an earlier run."""

    def __init__(self, source: Sequence[Any], settings: TargetSettings) -> None:
        model, reader = source
        tokenizer = getattr(reader, "tokenizer", reader)  # a processor holds one
        generates = hasattr(model, "generate") and not model.config.is_encoder_decoder
        if not (generates and isinstance(tokenizer, PreTrainedTokenizerBase)):
            raise InputError(
                f"A {type(model).__name__} and a {type(reader).__name__} are not a target. Give a "
                "causal language model of transformers, and then its tokenizer or processor."
            )
        self.settings, self._held = settings, model
        self.name = settings.name or folder_name(model.name_or_path or "/") or "model"
        self._version = settings.revision or uuid4().hex
        if hasattr(reader, "image_processor"):
            self._format = VisualFormat(reader, tokenizer, settings)
        else:
            self._format = ChatFormat(tokenizer, settings, "has no processor. Give that with it")
        self.settings = self._format.suited(settings)

    @property
    def identity(self) -> dict[str, JsonValue]:
        return {
            "kind": "memory",
            "model": self._held.name_or_path,
            "version": self._version,
            **self._format.identity,
            **sampling_identity(self.settings),
        }

    def generate(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        with self._borrowed():
            yield from self.answer(contexts, account)

    def _load(self) -> Any:
        return self._held

    @contextmanager
    def _borrowed(self) -> Iterator[None]:
        """Each module gets its own mode back, as some may be frozen in theirs."""
        modules = list(self._held.modules())
        modes = [module.training for module in modules]
        # An adapter or a compiled wrapper may keep one beside its model's.
        configs = {m: m.generation_config for m in modules if vars(m).get("generation_config")}
        plain = stops_only(self._held.generation_config, self._format.tokenizer)
        try:
            self._held.eval()
            for module in configs:
                module.generation_config = plain
            yield
        finally:
            for module, config in configs.items():
                module.generation_config = config
            for module, training in zip(modules, modes, strict=True):
                module.training = training
