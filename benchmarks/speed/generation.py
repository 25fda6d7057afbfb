"""A `vllm:` target with its store on disk, against bare `LLM.chat`.

One engine serves both, so its start is left out. They take turns, as the machine's pace drifts.
"""

import os
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import polars as pl

from autoeval.data.conversations import conversation_key, message
from autoeval.models.collect import collect_responses
from autoeval.models.weights import find_weights
from autoeval.runtime.store import Store
from autoeval.targets import vllm_engine
from autoeval.targets.opening import open_target
from benchmarks.speed import Row, require_agreement
from data_schemas.targets import TargetSettings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENGINE = {"dtype": "float32", "max_model_len": 1024, "enforce_eager": True}
LOCAL_ONLY = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}
PROMPTS, MAX_TOKENS = 32, 48
TURNS = ("ours", "peer", "peer", "ours") * 2
REACH = 0.95


def real_prompts(data: Path) -> list[str]:
    prompts = pl.read_parquet(data / "text/arena2023-battles.parquet", columns=["prompt"])["prompt"]
    fitting = prompts.filter(prompts.str.len_bytes() < ENGINE["max_model_len"] - 2 * MAX_TOKENS)
    return fitting.unique().sort().sample(PROMPTS, seed=0).to_list()


def rows(data: Path) -> Iterator[Row]:
    for variable, value in LOCAL_ONLY.items():
        os.environ.setdefault(variable, value)
    prompts = real_prompts(data)
    # With a prefix cache, a later turn would not read the prompts again.
    options = ENGINE | {"enable_prefix_caching": False}
    target = open_target(
        TargetSettings(
            model=f"vllm:{MODEL}", temperature=0, max_tokens=MAX_TOKENS, engine_args=options
        )
    )
    from vllm import SamplingParams

    llm = vllm_engine.start_vllm(find_weights(MODEL, "config.json"), False, options)

    def peer(max_tokens: int = MAX_TOKENS) -> list[tuple[str, int]]:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        greedy = SamplingParams(temperature=0, max_tokens=max_tokens)
        answers = (output.outputs[0] for output in llm.chat(chats, greedy, use_tqdm=False))
        return [(answer.text.strip(), len(answer.token_ids)) for answer in answers]

    def ours() -> list[tuple[str, int]]:
        contexts = [(message("user", prompt),) for prompt in prompts]
        with (
            patch.object(vllm_engine, "start_vllm", return_value=llm),
            patch.object(vllm_engine, "stop_vllm"),
            patch("autoeval.targets.loadable.free_memory"),  # part of stopping the engine
            TemporaryDirectory() as scratch,
            Store(Path(scratch) / "store.sqlite") as store,
        ):
            keyed = {conversation_key(context): context for context in contexts}
            responses = collect_responses(target, keyed, store).values()
        return [(response.text.strip(), response.completion_tokens) for response in responses]

    seconds, tokens, answers = Counter(), Counter(), []
    try:
        peer(max_tokens=2)  # warms the engine
        for side in TURNS:
            started = time.perf_counter()
            answers.append({"ours": ours, "peer": peer}[side]())
            seconds[side] += time.perf_counter() - started
            tokens[side] += sum(count for _, count in answers[-1])
    finally:
        vllm_engine.stop_vllm(llm.llm_engine)
    differing = sum(len(set(same_prompt)) > 1 for same_prompt in zip(*answers, strict=True))
    require_agreement("The answers", differing, 0)
    speeds = [tokens[side] / seconds[side] for side in ("ours", "peer")]
    ratio = speeds[0] / speeds[1]
    yield Row(
        f"generation through vllm:, {PROMPTS} prompts",
        *(f"{speed:.1f} tokens/s" for speed in speeds),
        ratio,
        f"{REACH}x",
        ratio >= REACH,
    )
