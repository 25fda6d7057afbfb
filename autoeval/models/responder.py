"""A model that answers prompts, as a target or as a judge, and what the generating ones share."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping

from pydantic import JsonValue

from autoeval.data.conversations import text_of
from autoeval.data.images import images_in
from autoeval.errors import InputError
from autoeval.runtime.hashing import digest
from autoeval.runtime.spend import Account
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings

Responses = Generator[tuple[str, Response], None, None]

OWN_TEMPERATURE = "{} refuses the default temperature, and sampled at its own."


class Responder(ABC):
    """It holds no weights and no connection between calls.

    Attributes:
        name: What the board and messages call it.
        settings: How it is run.
        recorded: Its answers are at hand, and cost nothing.
        draws: It answers with images.
    """

    name: str
    settings: TargetSettings
    recorded = False
    draws = False

    @property
    @abstractmethod
    def identity(self) -> dict[str, JsonValue]:
        """Everything that determines the answers, and nothing that only sets the pace."""

    def keeps(self, response: Response) -> bool:
        """Whether a later run may be given this response, and need not ask again."""
        return response.status != "error"

    def outgrown(self, responses: Mapping[str, Response]) -> set[str]:
        """The keys of those to ask again, as it now has a higher token limit than they had."""
        return set()

    @abstractmethod
    def generate(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        """Yields each key once, in any order, with its response, inline reasoning and all.

        Whatever it loads is freed when the generator ends or is closed.
        """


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
