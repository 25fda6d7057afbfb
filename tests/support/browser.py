"""Headless Chromium, with an account of all that a page asks for or complains about."""

import shutil
from contextlib import ExitStack
from typing import NamedTuple

import pytest
from playwright.sync_api import Page, sync_playwright

from tests.support import unavailable


class Visit(NamedTuple):
    page: Page
    requests: list[str]  # other than for the page itself
    messages: list[str]  # the console, uncaught errors and dialogs


# Not for the whole session: Playwright keeps an event loop running in this thread meanwhile.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        unavailable("needs a browser: put chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    def visit(path, width=1200, **options):
        viewport = {"width": width, "height": 800}
        context = contexts.enter_context(
            browser.new_context(viewport=viewport, offline=True, **options)
        )
        page, url, requests, messages = context.new_page(), path.as_uri(), [], []
        page.set_default_timeout(20_000)
        page.on("request", lambda request: request.url == url or requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", lambda error: messages.append(str(error)))
        page.on("dialog", lambda dialog: (messages.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        return Visit(page, requests, messages)

    with ExitStack() as contexts:
        yield visit
