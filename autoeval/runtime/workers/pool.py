"""One Ray Data pipeline, from a stream of portions to a pool of workers that keep their model.

Ray Data ends its workers with their dataset, so this dataset stays open for more portions. Ray
places the workers, hands out the portions, and restarts a dead worker on the portion that it had.
Results return by way of the desk, because Ray repeats a task from its start and drops as many
outputs as it had seen. That would redo answers, and lose those that finish in another order.
"""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

import ray
import ray.data
from ray import cloudpickle
from ray.exceptions import RayError

from autoeval.errors import AutoEvalError, RunError, brief
from autoeval.runtime.workers import Item, Model, ModelT, Result, Work

_MOST_DEATHS = 3  # over one portion, which may be what kills the workers
_SECONDS_TO_END = 30
_SECONDS_TO_LOOK = 5  # without a result, before the nodes are counted


class _Portion(NamedTuple):
    number: int
    model_number: int
    work: Work[Any, Any, Any]
    items: Mapping[str, Any]


class Pool:
    def __init__(self, size: int, gpus: int, room: Callable[[], int]) -> None:
        self.gpus, self.running = gpus, True
        self._size, self._room = size, room
        self.model: Model | None = None
        self._numbers, self._model_number = count(), -1
        # What is with the driver outlives any other node.
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        self._desk: Any = ray.remote(num_cpus=0, label_selector=here)(_Desk).remote()
        dataset = (
            _one_row()
            .map_batches(partial(_feed, self._desk), num_cpus=0, label_selector=here)
            .map_batches(
                _Worker,
                batch_size=1,
                fn_constructor_args=[self._desk],
                compute=ray.data.ActorPoolStrategy(size=size, max_tasks_in_flight_per_actor=1),
                num_cpus=0 if gpus else 1,
                num_gpus=gpus,
            )
        )
        self._thread = Thread(target=self._execute, args=[dataset], daemon=True)
        self._thread.start()

    def run(
        self,
        work: Work[ModelT, Item, Result],
        model: ModelT,
        portions: Sequence[Mapping[str, Item]],
    ) -> Generator[dict[str, Result], None, None]:
        """The workers are stopped if it fails, or is closed before its end.

        It ends early once too few nodes are left: Ray would keep a portion for its dead worker.
        """
        waiting = sum(map(len, portions))
        try:
            if model is not self.model:
                self.model, self._model_number = model, next(self._numbers)
                ray.get(self._desk.set_model.remote(cloudpickle.dumps(model), Path.cwd()))
            for items in portions:
                portion = _Portion(next(self._numbers), self._model_number, work, items)
                self._desk.submit.remote(portion.number, set(items), cloudpickle.dumps(portion))
            while waiting:
                coming = self._desk.collect.remote()
                while not ray.wait([coming], timeout=_SECONDS_TO_LOOK)[0]:
                    if self._room() < self._size:
                        return
                if isinstance(arrived := ray.get(coming), AutoEvalError):
                    raise arrived
                waiting -= len(arrived)
                yield arrived
        except RayError as error:
            raise _broken(error) from error
        finally:
            if waiting:
                self.stop()

    def stop(self) -> None:
        """Ray Data itself would let each worker finish its portion first."""
        if self.running:
            self.running = False
            with suppress(RayError):
                for worker in ray.get(self._desk.workers.remote(), timeout=_SECONDS_TO_END):
                    ray.kill(worker)
            ray.kill(self._desk)  # which fails the feed, and so ends the dataset
            self._thread.join(_SECONDS_TO_END)

    def _execute(self, dataset: ray.data.Dataset) -> None:
        try:
            dataset.materialize()
        except Exception as error:
            if self.running:
                self._desk.fail.remote(_broken(error))


def _one_row() -> ray.data.Dataset:
    """A dataset keeps the context that it is made in."""
    context = ray.data.DataContext.get_current().copy()
    context.target_max_block_size = 1  # so that a portion never waits for another to fill a block
    context.execution_no_progress_timeout_s = -1  # the workers idle between calls
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # a failure is told once, by `run`
    with ray.data.DataContext.current(context):
        return ray.data.from_items([0])


def _broken(error: object) -> RunError:
    return RunError(
        f"The Ray workers could not go on: {brief(error)}. Check that each node has enough memory "
        "and this version of AutoEval, and run again. Finished work is kept."
    )


class _Desk:
    """Takes portions in and results back, and knows which items are still to do."""

    def __init__(self) -> None:
        self._portions = asyncio.Queue[bytes]()
        self._results = asyncio.Queue[dict[str, Any] | AutoEvalError]()
        self._undone: dict[int, set[str]] = {}
        self._starts = Counter[int]()
        self._workers: list[Any] = []

    async def set_model(self, pickled: bytes, folder: Path) -> None:
        self._model = pickled, folder

    async def model(self) -> tuple[bytes, Path]:
        return self._model

    async def join(self, worker: Any) -> None:
        self._workers.append(worker)

    async def workers(self) -> list[Any]:
        return self._workers

    async def submit(self, number: int, keys: set[str], pickled: bytes) -> None:
        self._undone[number] = keys
        self._portions.put_nowait(pickled)

    async def next_portion(self) -> bytes:
        return await self._portions.get()

    async def start(self, number: int) -> set[str]:
        """The keys of a portion that are still to do."""
        self._starts[number] += 1
        if self._starts[number] > _MOST_DEATHS and self._undone[number]:
            await self.fail(_broken(f"{_MOST_DEATHS} of them died over the same work"))
            return set()
        return self._undone[number]

    async def deliver(self, number: int, results: dict[str, Any]) -> None:
        """A worker that was given up for dead may still deliver what its successor does."""
        if new := {key: results[key] for key in results if key in self._undone[number]}:
            self._undone[number] -= new.keys()
            self._results.put_nowait(new)

    async def fail(self, error: AutoEvalError) -> None:
        self._results.put_nowait(error)

    async def collect(self) -> dict[str, Any] | AutoEvalError:
        return await self._results.get()


def _feed(desk: Any, _: object) -> Iterator[dict[str, Any]]:
    while True:
        yield {"portion": [ray.get(desk.next_portion.remote())]}


class _Worker:
    def __init__(self, desk: Any) -> None:
        self._desk = desk
        self._model: Any = None
        self._model_number: int | None = None
        # An engine in a process of its own would outlive a killed worker, and keep its GPU.
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        ray.get(desk.join.remote(ray.get_runtime_context().current_actor))

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        try:
            for pickled in batch["portion"]:
                self._do(cloudpickle.loads(pickled))
        except Exception as error:
            if not isinstance(error, AutoEvalError):
                error = RunError(
                    f"A Ray worker failed with {type(error).__name__}: {brief(error)}. Run without "
                    "--workers to see whether the cluster is the cause. Finished work is kept."
                )
            ray.get(self._desk.fail.remote(error))
        return {"done": [True]}

    def _do(self, portion: _Portion) -> None:
        if not (undone := ray.get(self._desk.start.remote(portion.number))):
            return
        if portion.model_number != self._model_number:
            if self._model is not None:
                self._model.close()
            pickled, folder = ray.get(self._desk.model.remote())
            with suppress(OSError):  # for relative paths; another node may lack the folder
                os.chdir(folder)
            self._model, self._model_number = cloudpickle.loads(pickled), portion.model_number
        items = {key: item for key, item in portion.items.items() if key in undone}
        for results in portion.work(self._model, items):
            ray.get(self._desk.deliver.remote(portion.number, results))
