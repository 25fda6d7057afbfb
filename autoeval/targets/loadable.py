"""Targets whose weights are loaded to answer: in this process, or by each worker."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from functools import cached_property
from typing import Any

from autoeval.data.conversations import text_of
from autoeval.models.devices import Batches, free_memory
from autoeval.models.responder import Responses
from autoeval.runtime.spend import Account, Tokens, uncapped
from autoeval.runtime.workers import in_portions, release, spread, worker_count
from autoeval.targets.target import Target
from data_schemas.messages import Conversation
from data_schemas.targets import Response

Contexts = Sequence[tuple[str, Conversation]]


class LoadableTarget(Target):
    """Like a scorer, it loads its model when first used, and holds it until it is closed."""

    @abstractmethod
    def answer(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        """Answers in this process. Each request is charged before it is yielded."""

    @abstractmethod
    def most_tokens(self, context: Conversation) -> Tokens:
        """What the request can use at most, as far as is known without loading the model."""

    @property
    def gpus(self) -> int:
        """What one copy of the model runs on."""
        return 1

    def portions(self, contexts: Contexts, workers: int) -> list[dict[str, Conversation]]:
        """What a worker is given at a time: a batch of like lengths, the longest first."""
        by_length = sorted(contexts, key=lambda pair: -sum(len(text_of(turn)) for turn in pair[1]))
        return in_portions(by_length, self.settings.batch_size)

    def generate(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        held = copy(self)  # so that this one never holds weights
        try:
            yield from (held._on_workers if worker_count() else held.answer)(contexts, account)
        finally:
            release(held)

    def close(self) -> None:
        if vars(self).pop("_model", None) is not None:
            free_memory()

    @cached_property
    def _model(self) -> Any:
        return self._load()

    @cached_property
    def _batches(self) -> Batches:
        return Batches(self.settings.batch_size)

    @abstractmethod
    def _load(self) -> Any: ...

    def _on_workers(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        def most(pair: tuple[str, Conversation]) -> Tokens:
            return self.most_tokens(pair[1]) if account.caps_tokens else Tokens()

        refused = {}
        for wave in account.waves(list(contexts.items()), most):
            portions = self.portions(wave, worker_count())
            with closing(spread(_with_charges, self, portions, self.gpus)) as arriving:
                for key, (response, used) in (one for some in arriving for one in some.items()):
                    if used:
                        account.charge(used)
                    elif response.status == "error":
                        refused[key] = response
                        continue
                    yield key, response
        yield from refused.items()  # last, as in one process


def _with_charges(
    target: LoadableTarget, contexts: Mapping[str, Conversation]
) -> Iterator[dict[str, tuple[Response, Tokens | None]]]:
    """Each response with the tokens that it used; None if it took no request."""
    account = uncapped()
    for key, response in target.answer(contexts, account):
        yield {key: (response, account.last_charge)}
        account.last_charge = None
