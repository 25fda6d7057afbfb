"""Starting and stopping vLLM in this process."""

import multiprocessing
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from difflib import get_close_matches
from inspect import signature
from math import prod
from multiprocessing.process import BaseProcess
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import JsonValue

from autoeval.errors import AutoEvalError, InputError, RunError, brief
from autoeval.models.devices import announce_device, why_no_gpu
from autoeval.models.weights import Weights
from autoeval.runtime.extras import require_extra
from autoeval.runtime.workers import worker_count
from data_schemas.judges import JudgeSettings

_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",  # nothing goes to a host that the user did not name
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # stdout is for results
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # forking hangs once torch or polars has threads
}
_SECONDS_TO_END = 60

_processes_of = WeakKeyDictionary[Any, set[BaseProcess]]()  # two engines may run side by side


def on_vllm(settings: JudgeSettings) -> bool:
    if settings.engine_args and settings.engine != "vllm":
        raise InputError("A judge's engine_args are for vLLM. Add --judge-engine vllm.")
    return settings.engine == "vllm"


def engine_key(settings: JudgeSettings) -> dict[str, JsonValue]:
    """For a judge's identity: vLLM's rewards differ in the last digits, and in where it cuts."""
    return settings.model_dump(include={"engine", "engine_args"}) if on_vllm(settings) else {}


def require_vllm(who: str, alternative: str) -> None:
    require_extra("vllm", f"{who} needs vLLM", alternative)
    for variable, value in _ENVIRONMENT.items():  # vLLM reads some when it is imported
        os.environ.setdefault(variable, value)


def gpus_of(engine_args: Mapping[str, JsonValue]) -> int:
    sizes = (engine_args.get(f"{kind}_parallel_size") for kind in ("tensor", "pipeline", "data"))
    return prod(size for size in sizes if isinstance(size, int) and size > 0)


def check_engine_args(engine_args: Mapping[str, JsonValue]) -> None:
    """Refuses what vLLM would refuse only once its turn came."""
    import torch

    launcher = engine_args.get("distributed_executor_backend")
    copies = engine_args.get("data_parallel_size")
    if isinstance(copies, int) and copies > 1 and launcher != "external_launcher":
        raise InputError(
            f"vLLM cannot run data_parallel_size {copies} from one process. Remove it from "
            f"engine_args, and use --workers {copies}."
        )
    elsewhere = launcher or "nnodes" in engine_args or worker_count() or os.getenv("RAY_ADDRESS")
    if not elsewhere and 0 < (found := torch.accelerator.device_count()) < gpus_of(engine_args):
        raise InputError(
            f"engine_args ask for {gpus_of(engine_args)} GPUs, and this process sees {found}. "
            "Lower tensor_parallel_size or pipeline_parallel_size, or check CUDA_VISIBLE_DEVICES."
        )
    if engine_args:  # importing vLLM takes seconds
        with _explained("these engine_args"):
            from vllm import LLM, EngineArgs

        known = {*signature(LLM).parameters, *signature(EngineArgs).parameters}
        for name in sorted(engine_args.keys() - known):
            like = "".join(f", or write {near}" for near in get_close_matches(name, known, 1))
            raise InputError(f"vLLM has no argument {name!r}. Remove it from engine_args{like}.")


def context_limit(weights: Weights, trusted: bool, options: Mapping[str, JsonValue]) -> int:
    """The most tokens that vLLM allows this checkpoint, found without loading it."""
    with _explained(weights.location):
        from vllm.config import ModelConfig

        own = {
            field.name: options[field.name]
            for field in fields(ModelConfig)
            if field.name in options
        }
        return int(ModelConfig(**_naming(weights, trusted), **own).max_model_len)


def start_vllm(
    weights: Weights,
    trusted: bool,
    options: Mapping[str, JsonValue],
    shorter: str = "max_model_len",
) -> Any:
    """`shorter` is the setting to lower if the context does not fit."""
    length = options.get("max_model_len")
    context = (
        f" for a context of {length:,} tokens" if isinstance(length, int) and length > 0 else ""
    )
    advice = (
        f" If memory is short{context}, lower {shorter}, or raise gpu_memory_utilization or "
        "tensor_parallel_size in engine_args. There, a max_model_len of -1 takes the longest "
        "context that fits."
    )
    others = multiprocessing.active_children()
    with _explained(weights.location, advice):
        from vllm import LLM

        llm = LLM(**_naming(weights, trusted), **options)
    _processes_of[llm.llm_engine] = set(multiprocessing.active_children()).difference(others)
    config, gpus = llm.llm_engine.vllm_config, gpus_of(options)
    device = config.device_config.device_type + f" ({gpus} devices)" * (gpus > 1)
    announce_device(f"{weights.location}, on vLLM,", device, config.model_config.dtype)
    return llm


@contextmanager
def running(name: str, kept: str) -> Iterator[None]:
    """Explains an engine that refuses a request, or dies."""
    from vllm.exceptions import VLLMError

    try:
        yield
    except AutoEvalError:
        raise
    except (VLLMError, ValueError, RuntimeError) as error:
        raise RunError(
            f"vLLM failed while running {name}: {brief(error)}. Its log is above. Finished {kept} "
            "are kept."
        ) from error


def stop_vllm(engine: Any) -> None:
    """The weights live in the engine's own processes, which garbage collection may not end."""
    engine.engine_core.shutdown()
    # vLLM kills a slow one without waiting, and the next model may need its memory.
    for process in _processes_of.pop(engine, ()):
        if process.name.startswith("EngineCore"):
            process.join(_SECONDS_TO_END)


def _naming(weights: Weights, trusted: bool) -> dict[str, Any]:
    pinned = {"revision": weights.commit, "tokenizer_revision": weights.commit}
    return {"model": weights.location, "trust_remote_code": trusted, **pinned}


@contextmanager
def _explained(what: str, advice: str = "") -> Iterator[None]:
    """An engine in this process tells of short memory by a ValueError, so both get the advice."""
    refusals: tuple[type[Exception], ...] = (TypeError, ValueError)
    try:
        with _stdout_to_stderr():
            from vllm.exceptions import VLLMError

            refusals += (VLLMError,)
            yield
    except refusals as error:
        raise InputError(
            f"vLLM refuses {what}: {brief(error)}. Check engine_args.{advice}"
        ) from error
    except (RuntimeError, OSError, ImportError) as error:
        raise RunError(
            f"vLLM could not start with {what}: {brief(error)}. Its log is above.{advice} "
            f"{why_no_gpu()}".rstrip()
        ) from error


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
