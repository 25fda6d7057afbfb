"""Generation with vLLM in this process."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from pydantic import JsonValue

from autoeval.data.images import load_image
from autoeval.errors import InputError
from autoeval.models.responder import Responses
from autoeval.models.vllm_process import (
    check_engine_args,
    context_limit,
    gpus_of,
    require_vllm,
    running,
    start_vllm,
    stop_vllm,
)
from autoeval.runtime.spend import Account
from autoeval.runtime.workers import in_portions
from autoeval.targets.chat_format import Prompt
from autoeval.targets.in_process import InProcessTarget, Request
from autoeval.targets.loadable import Contexts
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the only limits that vLLM accepts
_HOTTEST = 2
_SPARE = 1024  # tokens: vLLM may count an image otherwise, and a later prompt may be longer


class VllmTarget(InProcessTarget):
    """All prompts go to the engine at once, and each comes back as soon as it is finished.

    vLLM needs cache for one whole context, so the engine's is only as long as the prompts need.
    Answers are limited by the checkpoint's, and so do not depend on the other prompts.
    """

    kind = "vllm"

    def __init__(self, model: str, settings: TargetSettings) -> None:
        require_vllm(f"The target {settings.model}", f"use hf:{model}")
        if settings.temperature > _HOTTEST:
            raise InputError(
                f"vLLM takes a temperature up to {_HOTTEST}, not {settings.temperature}. Lower it, "
                f"or use hf:{model}."
            )
        super().__init__(model, settings)
        check_engine_args(settings.engine_args)
        self._sized_by_user = "max_model_len" in settings.engine_args
        self._prompt_lengths: frozenset[int] = frozenset()

    @property
    def gpus(self) -> int:
        return gpus_of(self.settings.engine_args)

    def portions(self, contexts: Contexts, workers: int) -> list[dict[str, Conversation]]:
        """Its whole share, since an engine runs nearly empty toward the end of each portion."""
        return in_portions(contexts, -(-len(contexts) // workers))

    def _expect(self, contexts: Mapping[str, Conversation]) -> None:
        """Makes the engine long enough for these too, so that it need not start again for them."""
        if not self._sized_by_user:
            self._prompt_lengths |= {self.most_tokens(one).prompt for one in contexts.values()}

    def answer(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        self._expect(contexts)
        resizable = "_model" in vars(self) and not self._sized_by_user
        if resizable and self._needed() > self._model.model_config.max_model_len:
            self.close()
        yield from super().answer(contexts, account)

    def close(self) -> None:
        if "_model" in vars(self):
            stop_vllm(self._model)
        super().close()

    def _on_workers(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        self._expect(contexts)  # a worker's engine may not give its GPU back for a second start
        return super()._on_workers(contexts, account)

    def _load(self) -> Any:
        adapter = self._adapter_folder
        options = (_lora_options(adapter) if adapter else {}) | self.settings.engine_args
        if self.settings.processor_args:
            options = {"mm_processor_kwargs": self.settings.processor_args} | options
        shorter = "max_model_len"
        if not self._sized_by_user:
            options["max_model_len"], shorter = self._needed(_SPARE), "--max-tokens"
        trusted = self.settings.trust_remote_code
        return start_vllm(self._weights, trusted, options, shorter).llm_engine

    def _context_length(self) -> int:
        return int(self._model.model_config.max_model_len) if self._sized_by_user else self._limit

    def _needed(self, spare: int = 0) -> int:
        longest = max((size for size in self._prompt_lengths if size < self._limit), default=0)
        return min(self._limit, longest + self.settings.max_tokens + spare)

    @cached_property
    def _limit(self) -> int:
        settings = self.settings
        return context_limit(self._weights, settings.trust_remote_code, settings.engine_args)

    @cached_property
    def _adapter_folder(self) -> Path | None:
        if (adapter := self._adapter) is None:
            return None
        if adapter.commit is None:
            return Path(adapter.location)
        return Path(
            snapshot_download(adapter.location, revision=adapter.commit, allow_patterns="adapter_*")
        )

    def _run(self, requests: list[Request]) -> Responses:
        from vllm import SamplingParams
        from vllm.lora.request import LoRARequest
        from vllm.sampling_params import RequestOutputKind

        engine, adapter = self._model, self._adapter_folder
        lora = LoRARequest("target", 1, str(adapter)) if adapter else None
        by_key = {request.key: request for request in requests}
        with running(self.name, "answers"):
            for request in requests:
                sampling = SamplingParams(
                    temperature=self.settings.temperature,
                    top_p=self.settings.top_p,
                    max_tokens=request.max_tokens,
                    seed=request.seed,
                    detokenize=False,
                    output_kind=RequestOutputKind.FINAL_ONLY,
                )
                prompt = self._engine_input(request.prompt)
                engine.add_request(request.key, prompt, sampling, lora_request=lora)
            # LLM.generate returns only when all are done, so a kill would lose every answer.
            while engine.has_unfinished_requests():
                for output in engine.step():
                    if output.finished:
                        key = output.request_id
                        yield key, self._read(by_key[key], output.outputs[0])

    def _engine_input(self, prompt: Prompt) -> Any:
        """Token ids, since text would be given a second start token."""
        if not prompt.images:
            return {"type": "token", "prompt_token_ids": prompt.ids}
        # vLLM widens each image's one token itself.
        ids = self._format.tokenizer.encode(prompt.text, add_special_tokens=False, verbose=False)
        with_images = {
            "prompt_token_ids": ids,
            "multi_modal_data": {"image": list(map(load_image, prompt.images))},
        }
        return self._model.renderer.render_cmpl([with_images])[0]

    def _read(self, request: Request, completion: Any) -> Response:
        reason = completion.finish_reason
        if reason not in ("stop", "length"):
            return Response(status="error", error=f"vLLM ended the answer with {reason!r}")
        return self._response(request, completion.token_ids, truncated=reason == "length")


def _lora_options(adapter: Path) -> dict[str, JsonValue]:
    path = adapter / "adapter_config.json"
    try:
        config = json.loads(path.read_bytes())
        rank = max([config["r"], *(config.get("rank_pattern") or {}).values()])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} gives no LoRA rank. Name a LoRA adapter saved by peft."
        ) from error
    limit = next((limit for limit in _LORA_RANKS if limit >= rank), rank)
    return {"enable_lora": True, "max_lora_rank": limit}
