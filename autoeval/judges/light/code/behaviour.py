"""What a program does when it is run or rendered, as features. Each outcome is found once.

Saved heads depend on the order and meaning of the features.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from autoeval.data.conversations import tests_of
from autoeval.data.images import cached_image, image_digest, image_part
from autoeval.judges.light.blocks import Block
from autoeval.judges.light.code.programs import find_program, last_exchange
from autoeval.judges.light.code.static import UNKNOWN
from autoeval.judges.light.code.syntax import check_syntax
from autoeval.runtime.hashing import digest
from autoeval.runtime.store import computed_once
from autoeval.sandbox import pages, running, runtimes
from autoeval.sandbox.running import Job, Language, Outcome
from autoeval.sandbox.scripts import script
from data_schemas.messages import Conversation, Part

_VERSION = 1  # of the cached outcomes
_SIGNALS = (
    "runs",
    "passes its tests",
    "is stopped by a cap",
    "cannot be run here",
    "is a web page",
    "page is blank",
)
_WIDTH = len(_SIGNALS) + len(pages.ORDINARY)
_SIGNAL_SD, _LOOKS_SD = 1.0, 0.1
_MOST_AT_ONCE = 4

Vector = NDArray[np.float32]  # the features, then the bytes of any screenshot's digest


class Behaviour(Block):
    """Runs generated code, in the sandbox."""

    signals = _SIGNALS

    def __call__(self, conversations: Sequence[Conversation]) -> Vector:
        return np.stack([vector[:_WIDTH] for vector in self._vectors(_jobs(conversations))])

    def prior_sd(self, width: int) -> NDArray[np.float64]:
        return np.repeat([_SIGNAL_SD, _LOOKS_SD], [len(_SIGNALS), len(pages.ORDINARY)])

    def pictures(self, conversation: Conversation) -> list[Part]:
        return list(filter(None, self.screenshots([conversation])))

    def screenshots(self, conversations: Sequence[Conversation]) -> list[Part | None]:
        jobs = [job if job.language == "html" else Job("other", "") for job in _jobs(conversations)]
        return list(map(_screenshot, jobs, self._vectors(jobs)))

    @cached_property
    def _python(self) -> str:
        """Its version, once the sandbox is seen to work: a cache must not hide that it does not."""
        running.run_program(Job("python", ""))
        return runtimes.python().version

    def _vectors(self, jobs: Sequence[Job]) -> list[Vector]:
        keys = [digest(job) for job in jobs]
        found: dict[str, Vector] = {}
        for language in sorted({job.language for job in jobs}):
            producer = {"python": self._python, "version": _VERSION, **_producer(language)}
            own = {
                key: job for key, job in zip(keys, jobs, strict=True) if job.language == language
            }
            if language in ("braces", "other"):
                found |= dict.fromkeys(own, _vector(Outcome(None, lacking=True)))
            else:
                found |= computed_once(producer, own, _compute, f"Running {language}")
        return [found[key] for key in keys]


def _jobs(conversations: Sequence[Conversation]) -> list[Job]:
    programs = [find_program(*last_exchange(conversation)) for conversation in conversations]
    return [
        # An empty answer would run without a fault.
        Job(each.language, syntax.source if each.code.strip() else "(", tests, each.entry)
        for each, syntax, tests in zip(
            programs, check_syntax(programs), map(tests_of, conversations), strict=True
        )
    ]


def _producer(language: Language) -> Mapping[str, JsonValue]:
    if language == "html":
        setup = [script("render_page.py"), pages.LIMITS, pages.VIEWPORT]
        return {"rendered_by": runtimes.chromium().version, "setup": digest(setup)}
    if language == "javascript":
        setup = [script("run_node.js"), running.LIMITS]
        return {"run_by": runtimes.node().version, "setup": digest(setup)}
    return {"setup": digest([script("run_python.py"), running.LIMITS])}


def _compute(jobs: list[Job]) -> Iterator[Vector]:
    with ThreadPoolExecutor(min(max((os.cpu_count() or 1) // 2, 1), _MOST_AT_ONCE)) as pool:
        yield from pool.map(_observe, jobs)


def _observe(job: Job) -> Vector:
    if job.language != "html":
        return _vector(running.run_program(job))
    render = pages.render_page(job.source)
    if render.png is None:
        return _vector(Outcome(False, capped=render.capped), page=True, blank=True)
    screenshot = image_part(render.png)
    looks = pages.looks(screenshot)
    runs, blank = not render.errors, looks[0] == 0
    # A page that the network failed may throw or stay blank through no fault of its own.
    excused = render.lacking and (blank or not runs)
    outcome = Outcome(None if excused else runs, lacking=render.lacking)
    vector = _vector(outcome, page=True, blank=None if excused and blank else blank)
    vector[len(_SIGNALS) :] = looks
    return np.array([*vector, *bytes.fromhex(image_digest(screenshot))], np.float32)


def _vector(outcome: Outcome, page: bool = False, blank: bool | None = False) -> Vector:
    """What is not known lies between yes and no, so that it is never scored as a failure."""
    signals = [UNKNOWN if signal is None else signal for signal in (*outcome, page, blank)]
    return np.array(signals + list(pages.ORDINARY), np.float32)


def _screenshot(job: Job, vector: Vector) -> Part | None:
    if not (name := vector[_WIDTH:].astype(np.uint8).tobytes().hex()):
        return None
    if (path := cached_image(name)).is_file():
        return image_part(path)
    png = pages.render_page(job.source).png  # the cache's images were cleared
    return image_part(png) if png else None
