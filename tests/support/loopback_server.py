"""An OpenAI-compatible server on 127.0.0.1 whose every reply a test decides."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Reply(NamedTuple):
    body: dict | str
    status: int = 200
    headers: dict = {}


class Request(NamedTuple):
    body: dict
    headers: dict
    path: str

    @property
    def prompt(self):
        return self.body.get("prompt") or self.body["messages"][-1]["content"]


CUT = Reply("the connection is closed without a reply")


def completion(content, finish_reason="stop", **fields):
    choice = {"message": {"content": content, **fields}, "finish_reason": finish_reason}
    return Reply({"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 5}})


def failure(status, message, code=None, retry_after="0.001"):
    return Reply(
        {"error": {"message": message, "code": code}}, status, {"Retry-After": retry_after}
    )


def echo(request):
    return completion(f"Re: {request.prompt}")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        models = self.server.models
        self._send(
            Reply({"data": [{"id": name} for name in models]}) if models else failure(503, "")
        )

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(
            body, {name.lower(): value for name, value in self.headers.items()}, self.path
        )
        self.server.requests.append(request)
        reply = self.server.respond(request)
        if reply is not CUT:
            self._send(reply)

    def _send(self, reply):
        payload = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(payload)}
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(reply.status)
            for name, value in (headers | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(payload)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(respond=echo):
    """Yields a server with `url`, its `requests`, and `respond` and `models` to replace."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.respond, server.requests = respond, []
        server.models = ["served-model"]
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
