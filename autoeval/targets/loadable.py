"""Targets whose weights are loaded to answer: in this process, or by each worker."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing

from autoeval.data.conversations import text_of
from autoeval.models.responder import Responses
from autoeval.runtime.spend import Account, Tokens, uncapped
from autoeval.runtime.workers import in_portions, release, spread, worker_count
from autoeval.targets.target import Target
from data_schemas.messages import Conversation
from data_schemas.targets import Response

Answer = Callable[[Mapping[str, Conversation], Account], Responses]
Contexts = Sequence[tuple[str, Conversation]]


class LoadableTarget(Target):
    @abstractmethod
    def loaded(self) -> AbstractContextManager[Answer]:
        """Loads the model, for any number of calls. Each charges a request before yielding it."""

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
        if worker_count():
            yield from self._generate_on_workers(list(contexts.items()), account)
        else:
            with self.loaded() as answer:
                yield from answer(contexts, account)

    def _generate_on_workers(self, contexts: Contexts, account: Account) -> Responses:
        def most(pair: tuple[str, Conversation]) -> Tokens:
            return self.most_tokens(pair[1]) if account.caps_tokens else Tokens()

        held, refused = _Held(self), {}
        try:
            for wave in account.waves(contexts, most):
                portions = self.portions(wave, worker_count())
                with closing(spread(_Held.answer, held, portions, self.gpus)) as arriving:
                    for key, (response, used) in (one for some in arriving for one in some.items()):
                        if used:
                            account.charge(used)
                        elif response.status == "error":
                            refused[key] = response
                            continue
                        yield key, response
        finally:
            release(held)
        yield from refused.items()  # last, as in one process


class _Held:
    """A target whose model stays loaded from one portion to the next."""

    def __init__(self, target: LoadableTarget) -> None:
        self._target, self._stack = target, ExitStack()
        self._answer: Answer | None = None

    def answer(
        self, contexts: Mapping[str, Conversation]
    ) -> Iterator[dict[str, tuple[Response, Tokens | None]]]:
        """Each response with the tokens that it used; None if it took no request."""
        with self._stack:  # a failure passes through `loaded`, which explains it
            self._answer = self._answer or self._stack.enter_context(self._target.loaded())
            account = uncapped()
            for key, response in self._answer(contexts, account):
                yield {key: (response, account.last_charge)}
                account.last_charge = None
            still_open = self._stack.pop_all()
        self._stack = still_open

    def close(self) -> None:
        self._answer = None
        self._stack.close()
