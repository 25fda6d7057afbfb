"""A model behind an OpenAI-compatible server."""

from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import takewhile
from queue import Empty, SimpleQueue
from threading import Event, Semaphore, Thread

from pydantic import JsonValue

from autoeval.data.conversations import chat_messages
from autoeval.models.chat_client import ChatClient
from autoeval.models.image_client import ImageClient
from autoeval.models.responder import (
    Responder,
    Responses,
    image_prompt,
    sampling_identity,
    sampling_seed,
)
from autoeval.models.server_access import body_with_keys, find_base_url, find_key, refuse_clashes
from autoeval.models.token_limit import TokenLimit
from autoeval.runtime.spend import Account
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings


class ServedModel(Responder):
    """The server is first called when an answer is needed, so a finished run does without it."""

    def __init__(self, model: str, settings: TargetSettings, *, logprobs: bool = False) -> None:
        self._logprobs = logprobs
        self.name = settings.name or model
        # The address goes into the settings, so that results show it even if a variable gave it.
        self.settings = settings.model_copy(update={"base_url": find_base_url(settings)})
        self._model, self._learned, self._limit = model, set[str](), TokenLimit(model, settings)
        find_key(settings)
        body_with_keys(settings)
        refuse_clashes(settings.extra_body)

    @property
    def identity(self) -> dict[str, JsonValue]:
        return {
            "kind": "api",
            **({"logprobs": True} if self._logprobs else {}),
            **({"draws": True} if self.draws else {}),
            "model": self._model,
            **self.settings.model_dump(include={"base_url", "revision", "extra_body"}),
            **sampling_identity(self.settings),
        }

    def keeps(self, response: Response) -> bool:
        """A default and the same value chosen by the user have one identity, but only it yields."""
        chosen = self.settings.model_fields_set
        return super().keeps(response) and chosen.isdisjoint(response.changed)

    def outgrown(self, responses: Mapping[str, Response]) -> set[str]:
        return self._limit.outgrown(responses)

    def generate(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        settings, kind = self.settings, ImageClient if self.draws else ChatClient

        def ask(key: str) -> Response:
            turns, seed = contexts[key], sampling_seed(settings.seed, key)
            sent = (
                image_prompt(turns) if self.draws else chat_messages(turns, settings.system_prompt)
            )
            return client.ask(sent, seed, self._limit.for_next_request())

        with closing(kind(self._model, settings, account, self._logprobs, self._learned)) as client:
            yield from _concurrently(ask, list(contexts), settings.concurrency)


def _concurrently(ask: Callable[[str], Response], keys: list[str], threads: int) -> Responses:
    """Yields responses as they come, and raises the first exception.

    The threads are daemons: an executor would hold up Ctrl-C until its slowest request was over.
    """
    waiting = iter(keys)  # a list's iterator hands each key to one thread
    finished: SimpleQueue[tuple[str, Response] | Exception | None] = SimpleQueue()
    # Requests keep little ahead of the caller, who stores each answer and may stop at any.
    stopped, room = Event(), Semaphore(2 * threads)

    def work() -> None:
        try:
            for key in takewhile(lambda _: room.acquire() and not stopped.is_set(), waiting):
                finished.put((key, ask(key)))
        except Exception as error:
            stopped.set()
            room.release(threads)
            finished.put(error)
        finished.put(None)

    working, failure = min(threads, len(keys)), None
    try:
        for _ in range(working):
            Thread(target=work, daemon=True).start()
        while working:
            try:
                # polars' own handler makes the system resume an endless wait after Ctrl-C.
                result = finished.get(timeout=0.2)
            except Empty:
                continue
            if result is None:
                working -= 1
            elif isinstance(result, Exception):
                failure = failure or result  # the answers still on their way are paid for
            else:
                yield result
                room.release()
        if failure:
            raise failure
    finally:
        stopped.set()
        room.release(threads)
