"""A real target and a real reward model that write down what each process does with them."""

import os
import signal
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from autoeval.data.conversations import conversation_key
from autoeval.judges.neural.transformer import TransformerScorer
from autoeval.targets.transformers_model import TransformersTarget


@dataclass
class Diary:
    folder: Path
    company: int = 1  # a load waits until so many have begun, so that each worker gets work
    tries: int = 0  # so many loads come first, each for one prompt and so without company
    fatal: int | None = None  # the first process to come to its nth answer is killed

    def write(self, event, *keys):
        with (self.folder / event).open("a") as file:
            file.write("".join(f"{key}\n" for key in keys))

    def read(self, event):
        path = self.folder / event
        return Counter(path.read_text().split() if path.exists() else [])

    def loading(self, event):
        self.write(event, os.getpid())
        deadline = time.monotonic() + 300
        company = self.company if self.read(event).total() > self.tries else 1
        while len(self.read(event)) < company and time.monotonic() < deadline:
            time.sleep(0.1)

    def answering(self, number, key):
        if number == self.fatal:
            try:
                (self.folder / "killed").touch(exist_ok=False)
            except FileExistsError:
                pass
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        self.write("answers", key)


class NodeDiary(Diary):
    """Also counts each node's work. The second stalls within a portion, until it is killed."""

    def write(self, event, *keys):
        super().write(event, *keys)
        super().write(f"{event} by node", *[os.environ["NODE"]] * len(keys))

    def answering(self, number, key):
        if os.environ["NODE"] == "second" and number == 3:
            (self.folder / "stalled").touch()
            time.sleep(3600)
        super().answering(number, key)


class WatchedTarget(TransformersTarget):
    def __init__(self, diary, *arguments):
        super().__init__(*arguments)
        self.diary = diary

    def _load(self):
        self.diary.loading("target loads")
        return super()._load()

    def _run(self, requests):
        for number, (key, response) in enumerate(super()._run(requests)):
            self.diary.answering(number, key)
            yield key, response


class WatchedScorer(TransformerScorer):
    def __init__(self, diary, *arguments, **options):
        super().__init__(*arguments, **options)
        self.diary = diary

    def _load(self):
        self.diary.loading("judge loads")
        return super()._load()

    def score(self, conversations):
        self.diary.write("scores", *map(conversation_key, conversations))
        return super().score(conversations)
