"""A target behind an OpenAI-compatible server."""

from copy import copy
from typing import Self

import polars as pl

from autoeval.errors import InputError
from autoeval.models.served import ServedModel
from autoeval.targets.target import Target, wants_images

_FOR_TEXT = {"temperature", "top_p", "system_prompt"}


class ServerTarget(ServedModel, Target):
    def suited_to(self, battles: pl.DataFrame) -> Self:
        """In an image arena it is the server's images endpoint that is asked."""
        suited = copy(self)
        suited.draws = wants_images(battles)
        chosen = self.settings.model_dump(exclude_defaults=True, include=_FOR_TEXT)
        if suited.draws and chosen:
            raise InputError(
                f"{self.name} draws here, and cannot honour {min(chosen)}. Remove the setting; a "
                "size or a quality goes in extra_body."
            )
        return suited
