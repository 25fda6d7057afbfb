"""Counting what is asked of models, and stopping before a cap is passed.

A request is let through only if the run stays under every cap even when that request, and all
those under way, use the most tokens that they can.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Condition
from typing import TypeVar, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from autoeval.errors import CapReached, InputError
from autoeval.runtime.hashing import digest
from data_schemas.spend import Price, Purpose, SpendSettings, Usage

T = TypeVar("T")

IMAGE_TOKENS = 1000  # what an image counts as where no server says

_BYTES_A_TOKEN = 4
_CAPS = ("max_requests", "max_total_tokens", "max_cost")


@dataclass
class Tokens:
    """Of one request."""

    prompt: int = 0
    completion: int = 0


def estimated_tokens(text: str) -> int:
    return -(-len(text.encode()) // _BYTES_A_TOKEN)


class Meter:
    """One run's spending. Threads may share it. Meters of one dry run share `foreseen`."""

    def __init__(
        self, settings: SpendSettings | None = None, foreseen: set[tuple[str, str]] | None = None
    ) -> None:
        self.settings = settings = settings or SpendSettings()
        self.accounts: dict[Purpose, Account] = {
            purpose: Account(self, purpose) for purpose in get_args(Purpose)
        }
        caps = [getattr(settings, name) for name in _CAPS]
        self.caps = np.array([np.inf if cap is None else cap for cap in caps], dtype=np.float64)
        self.spent = np.zeros(len(_CAPS))
        self.under_way: list[NDArray[np.float64]] = []
        self.changed = Condition()
        self.foreseen = set() if foreseen is None else foreseen
        if settings.max_cost is not None and not (settings.target_price or settings.judge_price):
            raise InputError("A cap on cost needs prices. Give --target-price or --judge-price.")

    def usage(self) -> dict[Purpose, Usage]:
        return {purpose: account.usage() for purpose, account in self.accounts.items()}

    def has_room(self, amount: NDArray[np.float64]) -> bool:
        return bool((self.spent + amount <= self.caps).all())

    def stop(self, amount: NDArray[np.float64]) -> CapReached:
        cap = int(np.argmax(self.spent + amount > self.caps))
        requests, tokens, cost = self.spent
        fits = requests and (amount <= self.caps).all()
        return CapReached(
            f"Stopped at the cap: one more request could pass --{_CAPS[cap].replace('_', '-')} "
            f"{self.caps[cap]:g}. This run used {requests:,.0f} requests and {tokens:,.0f} tokens"
            f"{f', costing {cost:.4g}' if cost else ''}. Finished work is kept: run it again"
            f"{'' if fits else ' with a higher cap'} to go on."
        )


class Account:
    """The part of a run's spending that goes to one purpose."""

    def __init__(self, meter: Meter, purpose: Purpose) -> None:
        self._meter = meter
        settings = meter.settings
        self.price: Price | None = (
            settings.target_price if purpose == "target" else settings.judge_price
        )
        self.caps_tokens = settings.max_total_tokens is not None or settings.max_cost is not None
        self._requests, self._tokens = 0, Tokens()
        self.last_charge: Tokens | None = None  # for a worker to pass on to the driver

    def usage(self) -> Usage:
        return Usage(
            requests=self._requests,
            prompt_tokens=self._tokens.prompt,
            completion_tokens=self._tokens.completion,
            cost=self._amount(self._tokens)[-1] if self.price else None,
        )

    def charge(self, tokens: Tokens) -> None:
        """Counts one request."""
        with self._meter.changed:
            self.last_charge = tokens
            self._requests += 1
            self._tokens.prompt += tokens.prompt
            self._tokens.completion += tokens.completion
            self._meter.spent += self._amount(tokens)

    def foresee(self, producer: Mapping[str, JsonValue], requests: Mapping[str, Tokens]) -> None:
        """For a dry run. A real one would store each result, so an item counts only once."""
        name = digest(producer)
        for item, tokens in requests.items():
            if (name, item) not in self._meter.foreseen:
                self._meter.foreseen.add((name, item))
                self.charge(tokens)

    @contextmanager
    def request(self, most: Tokens) -> Iterator[Tokens]:
        """For one request from any thread. The block lowers the yielded tokens to those used."""
        meter, amount = self._meter, self._amount(most)
        with meter.changed:
            # Those under way will mostly use less than their most, and leave room.
            meter.changed.wait_for(
                lambda: not meter.under_way or meter.has_room(sum(meter.under_way, amount))
            )
            if not meter.has_room(amount):
                raise meter.stop(amount)
            meter.under_way.append(amount)
        try:
            yield most
        finally:
            with meter.changed:
                meter.under_way = [other for other in meter.under_way if other is not amount]
                self.charge(most)
                meter.changed.notify_all()

    def waves(self, items: Sequence[T], most: Callable[[T], Tokens]) -> Iterator[Sequence[T]]:
        """For batches in one thread: as many items as surely fit, each to be charged when done."""
        amounts = np.array([self._amount(most(item)) for item in items])
        start = 0
        while start < len(items):
            totals = self._meter.spent + amounts[start:].cumsum(axis=0)
            if not (size := int((totals <= self._meter.caps).all(axis=1).sum())):
                raise self._meter.stop(amounts[start])
            yield items[start : start + size]
            start += size

    def _amount(self, tokens: Tokens) -> NDArray[np.float64]:
        price = self.price or Price(prompt=0, completion=0)
        cost = (tokens.prompt * price.prompt + tokens.completion * price.completion) / 1e6
        return np.array([1, tokens.prompt + tokens.completion, cost])


def total_usage(meters: Iterable[Meter]) -> dict[Purpose, Usage]:
    totals = {purpose: Counter[str]() for purpose in get_args(Purpose)}
    for meter in meters:
        for purpose, usage in meter.usage().items():
            totals[purpose].update(usage.model_dump(exclude_none=True))
    return {purpose: Usage.model_validate(total) for purpose, total in totals.items()}


def uncapped() -> Account:
    return Meter().accounts["target"]
