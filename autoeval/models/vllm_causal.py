"""A causal language model on vLLM, fed the token ids that transformers would get."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from autoeval.errors import InputError, RunError
from autoeval.models.causal import CausalModel
from autoeval.models.encoding import Encoder
from autoeval.models.vllm_process import (
    check_engine_args,
    gpus_of,
    on_vllm,
    require_vllm,
    running,
    start_vllm,
    stop_vllm,
)
from data_schemas.judges import JudgeSettings


def open_causal(
    name: str, revision: str | None, settings: JudgeSettings, **defaults: JsonValue
) -> CausalModel:
    """On the engine that the settings choose. `defaults` are for vLLM's `engine_args`."""
    trusted = bool(settings.trust_remote_code)
    if on_vllm(settings):
        return VllmCausalModel(name, revision, trusted, defaults | (settings.engine_args or {}))
    return CausalModel(name, revision, trusted)


class VllmCausalModel(CausalModel):
    """Asks for tokens by their ids, never for the likeliest few, which may lack them."""

    inspectable = False

    def __init__(
        self, name: str, revision: str | None, trusted: bool, engine_args: Mapping[str, JsonValue]
    ) -> None:
        super().__init__(name, revision, trusted)
        require_vllm(f"A judge on {name}", "leave --judge-engine out")
        check_engine_args(engine_args)
        if engine_args.get("logprobs_mode", "raw_logprobs") != "raw_logprobs":
            raise InputError(
                "A judge reads the model's own log-probabilities. Remove logprobs_mode from "
                "--judge-engine-args."
            )
        self.gpus, self._options = gpus_of(engine_args), dict(engine_args)
        if isinstance(overrides := engine_args.get("hf_overrides") or {}, dict):
            # bf16 would round close logits to equal ones.
            self._options["hf_overrides"] = {"head_dtype": "float32", **overrides}
        self._engine: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_engine": None}

    def encoder(self, max_length: int | None) -> Encoder:
        """vLLM always writes a token, and needs a place for it."""
        length = super().encoder(max_length).max_length
        for context in (self._positions, self._options.get("max_model_len")):
            if isinstance(context, int) and context > 0:
                length = min(length, context - 1)
        self.expect(length)
        return Encoder(self.tokenizer, length)

    def expect(self, max_length: int) -> None:
        self._options.setdefault("max_model_len", max_length + 1)

    def likeliest_next(self, questions: Sequence[list[int]]) -> list[int]:
        return [reply.outputs[0].token_ids[0] for reply in self._replies(questions)]

    def label_logits(
        self, questions: Sequence[list[int]], label_ids: list[int]
    ) -> NDArray[np.float64]:
        replies = self._replies(questions, logprob_token_ids=label_ids)
        found = [(reply.outputs[0].logprobs or [None])[0] for reply in replies]
        rows = [[self._log_p(one, label) for label in label_ids] for one in found]
        return np.array(rows).reshape(len(questions), len(label_ids))

    def response_log_probabilities(
        self, sequences: Sequence[list[int]], starts: Sequence[int]
    ) -> list[NDArray[np.float64]]:
        found, replies = [], self._replies(sequences, prompt_logprobs=0)
        for ids, start, reply in zip(sequences, starts, replies, strict=True):
            given = reply.prompt_logprobs or []
            places = given if len(given) == len(ids) else [None] * len(ids)
            found.append(np.array(list(map(self._log_p, places[start:], ids[start:]))))
        return found

    def close(self) -> None:
        if self._engine is not None:
            stop_vllm(self._engine.llm_engine)
            self._engine = None

    def _replies(self, sequences: Sequence[list[int]], **wanted: object) -> Any:
        from vllm import SamplingParams

        if self._engine is None:
            assert self.weights
            options = {"runner": "generate", **self._options}
            trusted = self._checkpoint.trust_remote_code
            self._engine = start_vllm(self.weights, trusted, options, "--judge-max-length")
        with running(self.name, "rewards"):
            return self._engine.generate(
                [{"prompt_token_ids": ids} for ids in sequences],
                SamplingParams(max_tokens=1, temperature=0, detokenize=False, **wanted),
                use_tqdm=False,
            )

    def _log_p(self, given: Mapping[int, Any] | None, token: int) -> float:
        if not given or token not in given or not np.isfinite(given[token].logprob):
            raise RunError(
                f"vLLM gave no finite log-probability for token {token} of {self.name}, and none "
                "is guessed. Check --judge-engine-args, or leave --judge-engine out."
            )
        return float(given[token].logprob)
