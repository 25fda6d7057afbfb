"""Starting and stopping vLLM in this process."""

import multiprocessing
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from typing import Any

from pydantic import JsonValue

from autoeval.errors import InputError, RunError, brief
from autoeval.models.weights import Weights
from autoeval.runtime.extras import require_extra

_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",  # nothing goes to a host that the user did not name
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # stdout is for results
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # forking hangs once torch or polars has threads
}
_SECONDS_TO_END = 60


def require_vllm(who: str, alternative: str) -> None:
    require_extra("vllm", f"{who} needs vLLM", alternative)
    for variable, value in _ENVIRONMENT.items():  # vLLM reads some when it is imported
        os.environ.setdefault(variable, value)


def gpus_of(engine_args: Mapping[str, JsonValue]) -> int:
    sizes = (engine_args.get(f"{kind}_parallel_size") for kind in ("tensor", "pipeline", "data"))
    return prod(size for size in sizes if isinstance(size, int) and size > 0)


def start_vllm(weights: Weights, trust_remote_code: bool, options: Mapping[str, JsonValue]) -> Any:
    try:
        with _stdout_to_stderr():
            from vllm import LLM

            return LLM(
                weights.location,
                revision=weights.commit,
                tokenizer_revision=weights.commit,
                trust_remote_code=trust_remote_code,
                **options,
            )
    except (TypeError, ValueError) as error:
        raise InputError(
            f"vLLM refuses {weights.location}: {brief(error)}. Check engine_args."
        ) from error
    except (RuntimeError, OSError, ImportError) as error:
        raise RunError(
            f"vLLM could not start {weights.location}: {brief(error)}. Its log is above. If "
            "memory is short, set max_model_len or gpu_memory_utilization in engine_args."
        ) from error


def stop_vllm(engine: Any) -> None:
    """The weights live in the engine's own processes, which garbage collection may not end."""
    engine.engine_core.shutdown()
    # vLLM kills a slow one without waiting, and the next model may need its memory.
    for process in multiprocessing.active_children():
        if process.name.startswith("EngineCore"):
            process.join(_SECONDS_TO_END)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Processes started in the block keep the redirection; their native libraries print."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
