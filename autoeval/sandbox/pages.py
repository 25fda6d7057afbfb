"""Rendering a web page in headless Chromium, in the sandbox, and measuring its screenshot."""

import base64
import json
from math import log1p
from typing import NamedTuple

import numpy as np

from autoeval.data.images import load_image
from autoeval.sandbox import runtimes
from autoeval.sandbox.bubblewrap import Limits
from autoeval.sandbox.isolation import KILLED, run_sandboxed
from autoeval.sandbox.scripts import script
from data_schemas.messages import Part

LIMITS = Limits(seconds=20, memory=2**31, tasks=512, disk=2**29)
VIEWPORT = {"width": 1024, "height": 1024}
# Round guesses at `looks` of an ordinary page, to stand in where there is no screenshot.
ORDINARY = (9.0, 0.5, 0.3, 0.8, 0.1, 0.05, 0.5)

_VISIBLE = 8  # the least difference of 255 in a colour that counts


class Render(NamedTuple):
    png: bytes | None  # None if the page hung or crashed
    errors: int = 0  # uncaught ones
    lacking: bool = False  # it asked the network for a script or for data
    capped: bool = False


def render_page(page: str, limits: Limits = LIMITS) -> Render:
    python, browser = runtimes.python(), runtimes.chromium()
    finished = run_sandboxed(
        [str(python.command), "-S", "-B", "-c", script("render_page.py")],
        [python, browser],
        {"source": page, "browser": str(browser.command), "viewport": VIEWPORT},
        limits,
        doubtful=(1, KILLED),
    )
    if finished.cap or finished.status:
        return Render(None, capped=finished.cap is not None)
    found = json.loads(finished.report)
    return Render(base64.b64decode(found["png"]), found["errors"], found["lacking"])


def looks(screenshot: Part) -> list[float]:
    """Its amount of edges, 0 for a blank page; how far they reach; its tones and its colours."""
    pixels = np.asarray(load_image(screenshot), np.int16)
    across = np.abs(np.diff(pixels, axis=1)).max(axis=2)[1:] >= _VISIBLE
    edges = across | (np.abs(np.diff(pixels, axis=0)).max(axis=2)[:, 1:] >= _VISIBLE)
    colours = np.bincount(((pixels >> 4) @ np.array([256, 16, 1])).ravel()) / pixels[..., 0].size
    shares = colours[colours > 0]
    return [
        log1p(edges.sum()),
        edges.any(axis=0).mean(),
        edges.any(axis=1).mean(),
        pixels.mean() / 255,
        pixels.mean(axis=2).std() / 255,
        np.ptp(pixels, axis=2).mean() / 255,
        -np.sum(shares * np.log(shares)),
    ]
