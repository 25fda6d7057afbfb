"""What every target is, and what the generating ones share."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from typing import Self

import polars as pl
from pydantic import JsonValue

from autoeval.data.conversations import from_series, message, text_of
from autoeval.data.images import image_part, images_in
from autoeval.errors import InputError
from autoeval.runtime.hashing import digest
from autoeval.runtime.spend import Account
from data_schemas.messages import Conversation, Message
from data_schemas.targets import Response, TargetSettings

Responses = Generator[tuple[str, Response], None, None]


class Target(ABC):
    """A model to be placed. It holds no weights and no connection between calls.

    Attributes:
        name: What the board calls it.
        settings: How it is run.
        recorded: Its answers are at hand, and cost nothing.
        draws: It answers with images.
        covered: The context keys that its sample is limited to, or None for any.
        exported: The context keys whose answers came back from a split run.
    """

    name: str
    settings: TargetSettings
    recorded = False
    draws = False
    covered: frozenset[str] | None = None
    exported: frozenset[str] = frozenset()

    @property
    @abstractmethod
    def identity(self) -> dict[str, JsonValue]:
        """Everything that determines the answers, and nothing that only sets the pace."""

    def suited_to(self, battles: pl.DataFrame) -> Self:
        """The target as it answers these battles, whose opponents are in seat B."""
        if self.draws and not wants_images(battles):
            raise InputError(
                f"{self.name} answers with images, and this arena's models write text."
            )
        if wants_images(battles) and not self.draws:
            raise InputError(
                f"This arena's models answer with images, and {self.name} writes text. Name "
                "diffusers:MODEL, api:MODEL, or file: with images."
            )
        return self

    @abstractmethod
    def generate(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        """Yields each key once, in any order, with its response, inline reasoning and all.

        Whatever it loads is freed when the generator ends or is closed.
        """


def wants_images(battles: pl.DataFrame) -> bool:
    if "conversation_b" not in battles.columns:
        return False
    sample = battles["conversation_b"].head(100)
    return any(images_in(turns[-1:]) for turns in from_series(sample))


def sampling_identity(settings: TargetSettings) -> dict[str, JsonValue]:
    return settings.model_dump(
        mode="json",
        include={"temperature", "top_p", "max_tokens", "seed", "system_prompt", "reasoning_tags"},
    )


def sampling_seed(seed: int, key: str) -> int:
    """A prompt's own seed, so that its answer does not depend on what else is in the run."""
    return int(digest([seed, key]), 16) % 2**31  # some servers take only 32 signed bits


def image_prompt(context: Conversation) -> str:
    if images_in(context):
        raise InputError("A prompt holds an image, and this target draws from text alone.")
    return text_of(context[-1])


def as_message(response: Response) -> Message:
    if response.image:
        return Message("assistant", (image_part(response.image),))
    return message("assistant", response.text)
