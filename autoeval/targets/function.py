"""A user's own function, from a list of chats to an answer for each."""

from collections.abc import Mapping
from uuid import uuid4

from pydantic import JsonValue

from autoeval.data.conversations import chat_messages, text_of, without_lone_surrogates
from autoeval.errors import InputError, RunError
from autoeval.models.responder import Responses
from autoeval.runtime.imports import imported
from autoeval.runtime.spend import Account, Tokens, estimated_tokens
from autoeval.runtime.workers import in_portions
from autoeval.targets.kinds import TARGET_KINDS
from autoeval.targets.target import Target
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings


class FunctionTarget(Target):
    """Only a `revision` can tell that its code or weights are as in an earlier run."""

    def __init__(self, source: object, settings: TargetSettings) -> None:
        function = imported(source) if isinstance(source, str) else source
        if not callable(function):
            raise InputError(
                f"{settings.model} is not callable. Name a function from a list of chats to an "
                "answer for each."
            )
        self.settings, self._function = settings, function
        self.name = settings.name or TARGET_KINDS["python"].name(settings.model)
        self._version = settings.revision or uuid4().hex

    @property
    def identity(self) -> dict[str, JsonValue]:
        given = self.settings.model_dump(
            mode="json", include={"model", "system_prompt", "reasoning_tags"}
        )
        return {"kind": "python", "name": self.name, "version": self._version, **given}

    def generate(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        def asked(context: Conversation) -> int:
            return sum(estimated_tokens(text_of(turn)) for turn in context)

        for wave in account.waves(list(contexts.items()), lambda pair: Tokens(asked(pair[1]))):
            for batch in in_portions(wave, self.settings.batch_size):
                for key, text in zip(batch, self._answers(batch), strict=True):
                    account.charge(Tokens(asked(batch[key]), estimated_tokens(text or "")))
                    if text is None:
                        yield key, Response(status="error", error="the function gave None")
                    else:
                        yield key, Response(text=without_lone_surrogates(text))

    def _answers(self, batch: Mapping[str, Conversation]) -> list[str | None]:
        system_prompt = self.settings.system_prompt
        given = self._function([chat_messages(turns, system_prompt) for turns in batch.values()])
        answers = list(given) if hasattr(given, "__iter__") else []
        fits = len(answers) == len(batch) and all(isinstance(one, str | None) for one in answers)
        if not fits or isinstance(given, str | dict):
            raise RunError(
                f"{self.name} was given a list of {len(batch)} chats, and returned "
                f"{repr(given)[:80]}. It must return a list with a text for each, or None where a "
                "call failed."
            )
        return answers
