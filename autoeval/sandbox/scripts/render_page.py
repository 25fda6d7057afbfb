"""In the sandbox: opens a page in Chromium, over its DevTools pipe, and reports what happened."""

import base64
import fcntl
import json
import os
import select
import sys
import time
from typing import Any

URL = "http://localhost/"  # nothing listens: an origin gives the page storage, and no file: URLs
SETTLE_SECONDS = 0.5
FLAGS = (
    "--headless --remote-debugging-pipe --user-data-dir=/tmp/profile --no-first-run --disable-gpu "
    "--disable-quic --disable-background-networking --disable-component-update --disable-sync "
    "--disable-extensions --disable-crash-reporter --disable-dev-shm-usage --hide-scrollbars "
    "--mute-audio --enable-unsafe-swiftshader --no-startup-window "
    "--no-sandbox"  # Chromium's own needs user namespaces, which ours forbids
)


class Browser:
    def __init__(self, executable: str, page: str) -> None:
        self.page = page
        self.errors = 0
        self.lacking = self.loaded = self.served = False
        self.session: str | None = None
        self._calls, self._unread = 0, b""
        self._replies: dict[int, dict[str, Any]] = {}
        (theirs_in, self._out), (self._in, theirs_out) = os.pipe(), os.pipe()
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in (theirs_in, theirs_out)]
        pipes = [(os.POSIX_SPAWN_DUP2, end, at) for at, end in enumerate(ends, start=3)]
        os.posix_spawn(executable, [executable, *FLAGS.split()], os.environ, file_actions=pipes)
        for end in (theirs_in, theirs_out, *ends):
            os.close(end)

    def send(self, method: str, **params: object) -> int:
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params}
        session = {"sessionId": self.session} if self.session else {}
        with os.fdopen(self._out, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(message | session).encode() + b"\0")
        return self._calls

    def call(self, method: str, **params: object) -> Any:
        number = self.send(method, **params)
        while number not in self._replies:
            self.listen()
        if "error" in (reply := self._replies.pop(number)):
            sys.exit(f"{method}: {reply['error']}")
        return reply["result"]

    def listen(self, seconds: float | None = None) -> None:
        if not select.select([self._in], [], [], seconds)[0]:
            return
        if not (chunk := os.read(self._in, 2**20)):
            sys.exit("Chromium stopped")
        *messages, self._unread = (self._unread + chunk).split(b"\0")
        for message in map(json.loads, messages):
            if "id" in message:
                self._replies[message["id"]] = message
            else:
                self._notice(message["method"], message["params"])

    def _notice(self, event: str, details: dict[str, Any]) -> None:
        if event == "Fetch.requestPaused":
            self._answer(details["requestId"], details["request"]["url"], details["resourceType"])
        elif event == "Runtime.exceptionThrown":
            self.errors += 1
        elif event == "Page.javascriptDialogOpening":
            self.send("Page.handleJavaScriptDialog", accept=True)
        elif event in ("Page.loadEventFired", "Page.frameStoppedLoading"):
            self.loaded = self.served
        elif event == "Inspector.targetCrashed":
            sys.exit("The page crashed")

    def _answer(self, request: str, url: str, kind: str) -> None:
        if url == URL and not self.served:
            self.served = True
            self.send(
                "Fetch.fulfillRequest",
                requestId=request,
                responseCode=200,
                responseHeaders=[{"name": "Content-Type", "value": "text/html; charset=utf-8"}],
                body=base64.b64encode(self.page.encode(errors="replace")).decode(),
            )
        else:
            self.lacking |= kind in ("Script", "XHR", "Fetch") and not url.startswith(URL)
            self.send("Fetch.failRequest", requestId=request, errorReason="Aborted")


def main() -> None:
    job = json.load(sys.stdin)
    os.set_inheritable(job["report"], False)
    browser = Browser(job["browser"], job["source"])
    target = browser.call("Target.createTarget", url="about:blank")["targetId"]
    attached = browser.call("Target.attachToTarget", targetId=target, flatten=True)
    browser.session = attached["sessionId"]
    for domain in ("Page", "Runtime", "Inspector", "Fetch"):
        browser.call(f"{domain}.enable")
    browser.call(
        "Emulation.setDeviceMetricsOverride", **job["viewport"], deviceScaleFactor=1, mobile=False
    )
    os.write(job["report"], b"started\n")
    browser.call("Page.navigate", url=URL)
    while not browser.loaded:
        browser.listen()
    settled = time.monotonic() + SETTLE_SECONDS
    while (left := settled - time.monotonic()) > 0:
        browser.listen(left)
    screenshot = browser.call("Page.captureScreenshot")["data"]
    with os.fdopen(job["report"], "w") as report:
        json.dump({"errors": browser.errors, "lacking": browser.lacking, "png": screenshot}, report)


if __name__ == "__main__":
    main()
