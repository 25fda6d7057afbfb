"""Where a model's work is done: in this process, or inside `on_workers` by Ray Data's workers."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol, TypeVar

from autoeval.runtime.extras import require_extra

if TYPE_CHECKING:
    from autoeval.runtime.workers.cluster import Cluster


class Model(Protocol):
    """Loads its weights when first used. To go to a worker it must pickle until then."""

    def close(self) -> None: ...


ModelT = TypeVar("ModelT", bound=Model)
Item = TypeVar("Item")
Result = TypeVar("Result")

# Yields the results of some items, by their keys, as soon as it has them.
Work = Callable[[ModelT, Mapping[str, Item]], Iterator[dict[str, Result]]]

_cluster: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


@contextmanager
def on_workers(count: int | None) -> Iterator[None]:
    """Within it, `spread` uses that many workers. Ray starts only if they get work."""
    if count is None or count == worker_count():
        yield
        return
    require_extra("ray", "Workers need Ray Data", "leave --workers out")
    from autoeval.runtime.workers.cluster import Cluster

    with closing(Cluster(count)) as cluster:
        token = _cluster.set(cluster)
        try:
            yield
        finally:
            _cluster.reset(token)


def worker_count() -> int:
    return cluster.size if (cluster := _cluster.get()) else 0


def spread(
    work: Work[ModelT, Item, Result],
    model: ModelT,
    portions: Sequence[Mapping[str, Item]],
    gpus: int | None,
) -> Generator[dict[str, Result], None, None]:
    """The results of `work` on every portion: each key once, in any order.

    Args:
        gpus: For one copy of the model, where there are any. None keeps it in this process.
    """
    if not (cluster := _cluster.get()) or gpus is None:
        for portion in portions:
            yield from work(model, portion)
        return
    done: set[str] = set()
    while portions:  # again after a lost node, with the workers that still fit
        with closing(cluster.pool(gpus).run(work, model, portions)) as arriving:
            for results in arriving:
                done.update(results)
                yield results
        left = ({key: one[key] for key in one if key not in done} for one in portions)
        portions = list(filter(None, left))


def release(model: Model) -> None:
    """Frees the model's memory here, and the GPUs of any workers that hold it."""
    model.close()
    if cluster := _cluster.get():
        cluster.release(model)


def in_portions(items: Sequence[tuple[str, Item]], size: int) -> list[dict[str, Item]]:
    return [dict(items[start : start + size]) for start in range(0, len(items), size)]
