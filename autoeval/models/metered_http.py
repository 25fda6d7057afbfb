"""Each try of a request, bounded in time, in size and in what it may spend."""

import re
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from importlib import import_module
from threading import Thread
from time import monotonic
from typing import Any

import openai

from autoeval.models.complaints import NO_QUOTA
from autoeval.runtime.spend import IMAGE_TOKENS, Account, Tokens, estimated_tokens
from data_schemas.targets import Response

_TEMPLATE_TOKENS = 100  # what a server's chat template may add to a prompt
_LIMIT = re.compile(r'"max_(?:completion_)?tokens": ?(\d+)')
_IMAGE = re.compile(r"data:image/[^\"]+")
_OF_THE_WIRE = ("content-encoding", "content-length", "transfer-encoding")


class TooLarge(openai.OpenAIError):
    """A reply that passed the size limit. Asking again would only fetch another."""


class MeteredHttp(openai.DefaultHttpxClient):
    """Counts every request that leaves, the openai client's own retries included."""

    def __init__(
        self, account: Account, max_tokens: int, most_bytes: int, read: Callable[[str], Response]
    ) -> None:
        # A redirect could take the prompts to a host that the user did not name.
        super().__init__(follow_redirects=False)
        self._account, self._max_tokens, self._read = account, max_tokens, read
        self._most_bytes = most_bytes

    def send(self, request: Any, **options: Any) -> Any:
        if request.method != "POST":
            return self._in_time(request, options)
        asked = request.content.decode()
        limit = max([self._max_tokens, *map(int, _LIMIT.findall(asked))])
        # No token is shorter than a byte. A request that gets no reply is charged this much.
        with self._account.request(Tokens(len(request.content) + _TEMPLATE_TOKENS, limit)) as used:
            response = self._in_time(request, options)
            if not response.is_success:
                used.prompt = used.completion = 0
                if NO_QUOTA.encode() in response.content:  # a 429 that waiting does not mend
                    response.headers["x-should-retry"] = "false"
                return response
            reply = self._read(response.content.decode(errors="replace"))
            asked, images = _IMAGE.subn("", asked)
            written = f"{reply.reasoning or ''}{reply.text}"
            used.prompt = _believed(reply.prompt_tokens, asked) or (
                estimated_tokens(asked) + images * IMAGE_TOKENS
            )
            if counted := _believed(reply.completion_tokens, written):
                used.completion = counted
            elif reply.status == "ok" and not reply.truncated:
                used.completion = estimated_tokens(written)
            if used.completion > limit:  # a server may not hold reasoning to it; expect as much
                self._max_tokens = max(self._max_tokens, used.completion)
            return response

    def _in_time(self, request: Any, options: dict[str, Any]) -> Any:
        """The library's timeout is for each read, so a server that trickles would never meet it."""
        seconds, reply = request.extensions["timeout"]["read"], Future[Any]()

        def fetch() -> None:
            try:
                reply.set_result(self._fetched(request, options, monotonic() + seconds))
            except Exception as error:
                reply.set_exception(error)

        Thread(target=fetch, daemon=True).start()
        try:
            return reply.result(seconds)
        except TimeoutError:
            # The openai client's HTTP library differs between its versions.
            library = import_module(type(request).__module__.partition(".")[0])
            raise library.ReadTimeout("the try took too long", request=request) from None

    def _fetched(self, request: Any, options: dict[str, Any], deadline: float) -> Any:
        content, options["stream"] = bytearray(), True
        with closing(super().send(request, **options)) as response:
            for part in response.iter_bytes():
                content += part
                if len(content) > self._most_bytes:
                    raise TooLarge(f"the reply is over {self._most_bytes // 10**6} MB")
                if monotonic() > deadline:
                    raise TimeoutError
        headers = [pair for pair in response.headers.multi_items() if pair[0] not in _OF_THE_WIRE]
        return type(response)(
            response.status_code, headers=headers, content=bytes(content), request=request
        )


def _believed(count: int | None, text: str) -> int | None:
    """A server's count of tokens, unless no tokenizer could make so few of the text."""
    words = max(len(text.split()), len(text.encode()) // 16)
    return count if count and count >= words // 2 - 32 else None
