"""What every target is, and what the generating ones share."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping

from pydantic import JsonValue

from autoeval.conversations import as_chat
from autoeval.errors import InputError
from autoeval.hashing import digest
from autoeval.spend import Account
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings

Responses = Generator[tuple[str, Response], None, None]


class Target(ABC):
    """A model to be placed. It holds no weights and no connection between calls.

    Attributes:
        name: What the board calls it.
        settings: How it is run.
        recorded: Its answers are at hand, and cost nothing.
        covered: The context keys that its sample is limited to, or None for any.
        exported: The context keys whose answers came back from a split run.
    """

    name: str
    settings: TargetSettings
    recorded = False
    covered: frozenset[str] | None = None
    exported: frozenset[str] = frozenset()

    @property
    @abstractmethod
    def identity(self) -> dict[str, JsonValue]:
        """Everything that determines the answers, and nothing that only sets the pace."""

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


def chat_messages(context: Conversation, system_prompt: str | None) -> list[dict[str, str]]:
    if any(part.kind != "text" for turn in context for part in turn.content):
        raise InputError("A prompt holds an image, and this target takes text. Use text battles.")
    messages = as_chat(context)
    if system_prompt is None:
        return messages
    # Many templates allow only one system message.
    if messages[0]["role"] == "system":
        system_prompt += "\n\n" + messages.pop(0)["content"]
    return [{"role": "system", "content": system_prompt}, *messages]


def brief(error: object) -> str:
    """Another program's complaint on one line. A long one keeps its end, where the fix is."""
    text = " ".join(str(error).split()).rstrip(".")
    return text if len(text) <= 400 else f"{text[:250]} ... {text[-150:]}"
