"""What every target is."""

from collections.abc import Sequence
from typing import Self

import polars as pl

from autoeval.data.conversations import from_series, message
from autoeval.data.images import image_part, images_in
from autoeval.errors import InputError, listed
from autoeval.models.responder import Responder
from data_schemas.messages import Message
from data_schemas.targets import Response


class Target(Responder):
    """A model to be placed.

    Attributes:
        covered: The `loose_key`s of the contexts that its sample is limited to, or None for any.
        exported: The context keys whose answers came back from a split run.
        labels: The categories and languages that its file gives, by `prompt_key`.
    """

    covered: frozenset[str] | None = None
    exported: frozenset[str] = frozenset()
    labels = pl.DataFrame()

    def unmatched(self, prompt_keys: pl.Series) -> int:
        """How many of its recorded answers are to none of these prompts."""
        return 0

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


def unpicked(file: object, models: Sequence[str], fault: str, named_by: str) -> InputError:
    return InputError(
        f"{file} holds the answers of {len(models)} models, and {fault}. Pick one with "
        f"--{named_by.replace('.', '-')}: {listed(models, most=100)}.",
        setting=named_by,
    )


def wants_images(battles: pl.DataFrame) -> bool:
    if "conversation_b" not in battles.columns:
        return False
    sample = battles["conversation_b"].head(100)
    return any(images_in(turns[-1:]) for turns in from_series(sample))


def as_message(response: Response) -> Message:
    if response.image:
        return Message("assistant", (image_part(response.image),))
    return message("assistant", response.text)
