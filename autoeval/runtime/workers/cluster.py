"""The Ray cluster of a run: the one that RAY_ADDRESS names, or a private one on loopback."""

import logging
import os
import sys
from contextlib import ExitStack, redirect_stdout
from typing import TYPE_CHECKING
from unittest.mock import patch

from autoeval.errors import InputError, RunError
from autoeval.runtime.progress import note

if TYPE_CHECKING:
    from autoeval.runtime.workers.pool import Pool

# Ray reads some of these when it is imported.
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a late call would start a cluster with Ray's defaults
}
# Otherwise Ray swaps 127.0.0.1 for the address of its route to a public DNS server.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_OBJECT_STORE_BYTES = 2**29  # only prompts and answers pass through it


class Cluster:
    """Connects when the first pool is asked for. There is one pool at a time."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._address = os.environ.get("RAY_ADDRESS") or "local"
        if self._address.startswith("ray://"):
            raise InputError(
                f"RAY_ADDRESS is {self._address}, and Ray Data does not work through Ray Client. "
                "Run on a node of the cluster, with RAY_ADDRESS=auto or the head's HOST:PORT."
            )
        self._connection: ExitStack | None = None
        self._pool: Pool | None = None
        self._most_nodes: list[dict[str, float]] = []

    def pool(self, gpus: int) -> "Pool":
        """Running workers with that many GPUs each, or with none if the cluster has none."""
        self._connection = self._connection or self._connect()

        import ray

        from autoeval.runtime.workers.pool import Pool

        nodes = _node_resources()
        self._most_nodes = max(nodes, self._most_nodes, key=len)
        falls_back = gpus > 0 and not any("GPU" in node for node in self._most_nodes)
        gpus = 0 if falls_back else gpus
        if self._pool and self._pool.running and self._pool.gpus == gpus:
            return self._pool
        self._stop_pool()
        kind, each = ("GPU", gpus) if gpus else ("CPU", 1)
        needs = f"{each} {kind}{'s' * (each > 1)} each"

        def room(nodes: list[dict[str, float]]) -> int:
            return sum(int(node.get(kind, 0)) // each for node in nodes)

        size = min(self.size, room(nodes))
        lost = room(self._most_nodes) >= self.size > size
        if size < (1 if lost else self.size):
            raise RunError(
                f"The Ray cluster has room for {size} of the {self.size} workers, with {needs}. "
                + ("Restore its lost nodes." if lost else "Lower --workers, or add nodes.")
            )
        if lost:
            note(f"A Ray node was lost. Going on with {size} of the {self.size} workers.")
        note(f"Starting {size} Ray worker{'s' * (size > 1)}, with {needs}.")
        if falls_back:
            note(
                "No GPU is used: Ray finds none on any node. If there are some, check nvidia-smi "
                "and CUDA_VISIBLE_DEVICES there."
            )
        if ray.available_resources().get(kind, 0) < size * each:
            note(
                f"Some of the cluster's {kind}s are in use. Those workers start once they are free."
            )
        self._pool = Pool(size, gpus, lambda: room(_node_resources()))
        return self._pool

    def release(self, model: object) -> None:
        """Only the end of a process surely frees a GPU. Others change models in place."""
        if self._pool and self._pool.gpus and self._pool.model is model:
            self._stop_pool()

    def close(self) -> None:
        if self._connection:
            with self._connection:
                self._stop_pool()

    def _stop_pool(self) -> None:
        if self._pool:
            self._pool.stop()
            self._pool = None

    def _connect(self) -> ExitStack:
        with ExitStack() as stack:
            local = self._address == "local"
            # Ray Data's own way of starting a worker makes Ray log an error, every time.
            quiet = {"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")}
            variables = _ALWAYS | quiet | (_LOOPBACK if local else {})
            stack.enter_context(patch.dict(os.environ, variables))
            stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its notices there

            import ray

            if ray.is_initialized():  # by a Python caller, who will also end it
                return stack.pop_all()
            stack.callback(ray.shutdown)
            try:
                if local:
                    _start_private_cluster(self.size)
                else:
                    ray.init(self._address, logging_level=logging.ERROR)
            except (OSError, ValueError, RuntimeError) as error:
                raise RunError(
                    f"Ray could not be reached at {self._address}: {str(error).rstrip('.')}. Check "
                    "RAY_ADDRESS; without it, a cluster is started on this machine."
                ) from error
            return stack.pop_all()


def _node_resources() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _start_private_cluster(workers: int) -> None:
    """It listens on loopback alone, and contacts nothing else."""
    import ray

    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, (os.cpu_count() or 1) // workers))
    with (
        patch.dict(os.environ, OMP_NUM_THREADS=threads),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # if imported earlier
        # That process asks cloud metadata servers where it is, even with the dashboard and usage
        # reports off. No setting leaves it out.
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            "local",
            num_cpus=workers,
            resources={"TPU": 0},  # looking for one ends in a query to Google's metadata server
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )
