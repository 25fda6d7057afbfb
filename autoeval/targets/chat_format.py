"""Conversations to token ids and token ids to text, the same for every in-process engine."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import TemplateError
from transformers import AutoTokenizer

from autoeval.data.conversations import chat_messages, message
from autoeval.data.images import images_in
from autoeval.data.readers.decoding import read_text
from autoeval.errors import InputError, brief
from autoeval.models.reasoning import (
    GEMMA_LABEL,
    THINKING_TOKENS,
    marker_tokens,
    may_think,
    opened_by,
)
from autoeval.models.weights import Weights
from autoeval.runtime.hashing import digest
from data_schemas.messages import Conversation, Part
from data_schemas.targets import TargetSettings


class Prompt(NamedTuple):
    ids: list[int]
    opening: str  # the marker of reasoning that the template itself wrote, if any
    text: str
    images: list[Part]


def load_tokenizer(weights: Weights, settings: TargetSettings) -> Any:
    try:
        return weights.checkpoint(settings.trust_remote_code).load(AutoTokenizer)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(
            f"The tokenizer of {settings.model} cannot be loaded: {brief(error)}."
        ) from error


class ChatFormat:
    """A model's tokenizer with the chat template that it is run with."""

    def __init__(self, tokenizer: Any, settings: TargetSettings, blind: str | None = None) -> None:
        """`blind` says why it takes no images, and the fix."""
        self.tokenizer, self._settings, self._blind = tokenizer, settings, blind
        self.template = self._choose_template()
        tags = settings.reasoning_tags
        self._thinks = may_think(self.template, self._checked_prompt(), tags)
        added = self.tokenizer.added_tokens_decoder
        special = {token.content: at for at, token in added.items() if token.special}
        markers = marker_tokens(special, tags)
        self._hidden_ids = {at for token, at in special.items() if token not in markers}
        self._further_markers = sorted(m for m in markers if not any(m in tag for tag in tags))

    @property
    def identity(self) -> dict[str, Any]:
        """Its part of a target's. Answers that were stored without their markers cannot serve."""
        return {
            "chat_template": digest(self.template),
            "chat_template_args": self._settings.chat_template_args,
            **({"reasoning_markers": self._further_markers} if self._further_markers else {}),
        }

    def suited(self, settings: TargetSettings) -> TargetSettings:
        """With room for reasoning, if the model may think and the user set no limit."""
        if self._thinks and "max_tokens" not in settings.model_fields_set:
            return settings.model_copy(update={"max_tokens": THINKING_TOKENS})
        return settings

    def encode(self, context: Conversation) -> Prompt:
        """Raises TemplateError if the template refuses the conversation."""
        if (images := images_in(context)) and self._blind:
            raise InputError(f"A prompt holds an image, and {self._settings.model} {self._blind}.")
        text = self._render(context)
        # The template has written the start token already.
        ids = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        opened = opened_by(text, self._settings.reasoning_tags)
        return Prompt(ids, opened.opening if opened else "", text, images)

    def decode(self, prompt: Prompt, ids: Sequence[int]) -> str:
        shown = [token_id for token_id in ids if token_id not in self._hidden_ids]
        text = self.tokenizer.decode(shown, clean_up_tokenization_spaces=False)
        # Every marker is still here, so a label without one leads straight to the answer.
        return prompt.opening + str(text).removeprefix(GEMMA_LABEL)

    def has_strange_tokens(self, ids: Sequence[int]) -> bool:
        """Whether a token that decoding drops parts the text in two, as a marker would."""
        runs = [hidden for hidden, _ in groupby(ids, self._hidden_ids.__contains__)]
        return runs.count(False) > 1

    def _render(self, context: Conversation) -> str:
        return str(
            self.tokenizer.apply_chat_template(
                self._messages(context),
                chat_template=self.template,
                add_generation_prompt=True,
                tokenize=False,
                **self._settings.chat_template_args,
            )
        )

    def _messages(self, context: Conversation) -> list[dict[str, Any]]:
        return chat_messages(context, self._settings.system_prompt)

    def _own_template(self) -> str | None:
        return str(self.tokenizer.get_chat_template()) if self.tokenizer.chat_template else None

    def _choose_template(self) -> str:
        given = self._settings.chat_template
        if given is None:
            if (own := self._own_template()) is None:
                raise InputError(
                    f"{self._settings.model} has no chat template. Use its instruction-tuned "
                    "version, or set chat_template."
                )
            return own
        if "{{" in given or "{%" in given:
            return given
        try:
            return read_text(Path(given).expanduser())
        except (OSError, ValueError) as error:
            raise InputError(
                f"chat_template {given!r} is neither Jinja text nor a file that can be read "
                f"({brief(error)}). Give the template, or its path."
            ) from error

    def _checked_prompt(self) -> str:
        settings = self._settings
        subject = f"The chat template of {settings.model}"
        for argument in settings.chat_template_args:
            if not re.search(rf"\b{re.escape(argument)}\b", self.template):
                raise InputError(
                    f"{subject} does not use {argument!r}. Remove it from chat_template_args."
                )
        question = "Is this heard?"
        try:
            text = self._render((message("user", question),))
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(
                f"{subject} fails on a plain question: {brief(error)}. Check chat_template, "
                "chat_template_args and system_prompt."
            ) from error
        for part, words in ("prompt", question), ("system prompt", settings.system_prompt or ""):
            if words.strip() not in text:
                raise InputError(f"{subject} leaves out the {part}. Set another chat_template.")
        return text
