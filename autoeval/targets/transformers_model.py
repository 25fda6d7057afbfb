"""Batched generation with transformers."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    GenerationConfig,
    LogitsProcessor,
    LogitsProcessorList,
    TopPLogitsWarper,
)

from autoeval.errors import InputError, RunError, brief
from autoeval.models.devices import announce_model, is_out_of_memory, needing_memory
from autoeval.models.loading import quietly
from autoeval.models.responder import Responses
from autoeval.runtime.progress import shows_bars
from autoeval.runtime.spend import Account
from autoeval.targets.in_process import InProcessTarget, Request
from autoeval.targets.visual_format import VisualFormat
from data_schemas.messages import Conversation
from data_schemas.targets import TargetSettings

_LOADING_ERRORS = (OSError, ValueError, TypeError, RuntimeError, ImportError, SafetensorError)


@dataclass
class _Row:
    """An answer in the making."""

    request: Request
    random: torch.Generator  # moved on only by tokens that are kept
    ids: list[int] = field(default_factory=list)


class TransformersTarget(InProcessTarget):
    """A causal language model, on an accelerator if there is one."""

    kind = "hf"

    def __init__(self, model: str, settings: TargetSettings) -> None:
        super().__init__(model, settings)
        # Settled here, as a worker on other hardware must give the answers that the identity names.
        # Half precision is many times slower on most CPUs.
        dtype = "auto" if torch.accelerator.is_available() else "float32"
        self._engine_args = {"dtype": dtype, **settings.engine_args}

    def answer(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        with needing_memory(
            f"{self.name} ran out of memory even for one prompt at a time. Free the device, lower "
            "--max-tokens, or use a smaller model. Finished answers are kept."
        ):
            announce_model(self.name, self._model)
            yield from super().answer(contexts, account)

    def _context_length(self) -> int:
        config, tokenizer = self._model.config.get_text_config(), self._format.tokenizer
        return int(getattr(config, "max_position_embeddings", tokenizer.model_max_length))

    def _load(self) -> Any:
        options: dict[str, Any] = {"use_safetensors": True}
        if torch.accelerator.is_available():
            options["device_map"] = "auto"
        sees = isinstance(self._format, VisualFormat)
        kind = AutoModelForImageTextToText if sees else AutoModelForCausalLM
        try:
            with nullcontext() if shows_bars() else quietly():
                model, report = self._weights.checkpoint(self.settings.trust_remote_code).load(
                    kind, output_loading_info=True, **options | self._engine_args
                )
        except _LOADING_ERRORS as error:
            if is_out_of_memory(error):
                raise
            raise InputError(
                f"{self.settings.model} cannot be loaded: {brief(error)}. Check engine_args, and "
                "that it is a causal language model with safetensors weights."
            ) from error
        if report["missing_keys"]:
            raise InputError(
                f"{self.settings.model} lacks weights, such as {min(report['missing_keys'])}, so "
                "its answers would be noise. Name a complete causal language model."
            )
        model.generation_config = stops_only(model.generation_config, self._format.tokenizer)
        return self._with_adapter(model).eval()

    def _with_adapter(self, model: Any) -> Any:
        if self._adapter is None:
            return model
        from peft import PeftConfig, PeftModel

        adapter = self._adapter.checkpoint()
        try:
            config = adapter.load(PeftConfig)
            # peft would import whichever module the adapter names for it.
            if getattr(config, "megatron_config", None) and not self.settings.trust_remote_code:
                raise ValueError("its megatron_config needs trust_remote_code")
            with warnings.catch_warnings():
                # peft would go on with those layers unadapted.
                warnings.filterwarnings("error", message=".*missing adapter keys")
                return adapter.load(PeftModel, model)
        except (*_LOADING_ERRORS, UnpicklingError, UserWarning) as error:
            raise InputError(
                f"The adapter {self.settings.lora} does not fit {self.settings.model}: "
                f"{brief(error)}. Name the model that it was trained on."
            ) from error

    def _run(self, requests: list[Request]) -> Responses:
        stop_ids = self._model.generation_config.eos_token_id or []
        for batch in _alike(requests, self.settings.batch_size):
            rows = [
                _Row(request, torch.Generator(self._model.device).manual_seed(request.seed))
                for request in batch
            ]
            # Rows with more room than the tightest of their batch go on in a further round.
            while rows:
                unfinished = []
                for row, new_ids in self._batches.run(rows, self._extend):
                    stop = next((i for i, token in enumerate(new_ids) if token in stop_ids), None)
                    row.ids += new_ids if stop is None else new_ids[: stop + 1]
                    if stop is None and len(row.ids) < row.request.max_tokens:
                        unfinished.append(row)
                    else:
                        response = self._response(row.request, row.ids, truncated=stop is None)
                        yield row.request.key, response
                rows = unfinished

    def _extend(self, rows: Sequence[_Row]) -> Any:
        """The next tokens of each row, as many as the row with the least room may have."""
        inputs, streams = self._inputs(rows), [_copy(row.random) for row in rows]
        output = self._model.generate(
            **inputs,
            max_new_tokens=min(row.request.max_tokens - len(row.ids) for row in rows),
            do_sample=False,
            logits_processor=LogitsProcessorList([_RowSampler(streams, self.settings)]),
        )
        new_ids = output[:, inputs["input_ids"].shape[1] :].tolist()
        for row, stream in zip(rows, streams, strict=True):
            row.random = stream
        return new_ids

    def _inputs(self, rows: Sequence[_Row]) -> Mapping[str, Any]:
        model = self._model
        if rows[0].request.prompt.images:
            assert isinstance(self._format, VisualFormat)
            inputs = self._format.inputs([row.request.prompt for row in rows])
            return dict(inputs.to(model.device, model.dtype))
        sequences = [torch.tensor(row.request.prompt.ids + row.ids) for row in rows]
        # Not with the padding token yet, which a prompt may itself hold.
        ids = pad_sequence(sequences, True, padding_value=-1, padding_side="left").to(model.device)
        padded = ids.masked_fill(ids < 0, model.generation_config.pad_token_id)
        return {"input_ids": padded, "attention_mask": (ids >= 0).long()}


def stops_only(config: GenerationConfig, tokenizer: Any) -> GenerationConfig:
    """The model's own sampling defaults are dropped, so that the recorded settings are all."""
    declared = config.eos_token_id
    stops = {*(declared if isinstance(declared, list) else [declared]), tokenizer.eos_token_id}
    stop_ids = sorted(stop for stop in stops if stop is not None)
    pad = min(stop_ids, default=0)
    return GenerationConfig(eos_token_id=stop_ids or None, pad_token_id=pad, use_cache=True)


def _alike(requests: list[Request], size: int) -> Iterator[list[Request]]:
    """Like lengths waste the least on padding, and longest first finds a lack of memory early.

    Prompts with images go only with others that have the same room, so they need no second round.
    """
    groups: dict[int | None, list[Request]] = {}
    for request in sorted(requests, key=lambda request: -len(request.prompt.ids)):
        groups.setdefault(request.max_tokens if request.prompt.images else None, []).append(request)
    for group in groups.values():
        yield from (group[start : start + size] for start in range(0, len(group), size))


def _copy(stream: torch.Generator) -> torch.Generator:
    return torch.Generator(stream.device).set_state(stream.get_state())


class _RowSampler(LogitsProcessor):
    """Turns greedy decoding into sampling, with one random stream a row.

    The largest of logit + Gumbel noise is an exact sample of the softmax. transformers' own
    sampler draws a whole batch from one stream, which makes an answer depend on its neighbours.
    """

    def __init__(self, streams: Sequence[torch.Generator], settings: TargetSettings) -> None:
        self._streams = streams
        self._settings = settings

    def __call__(self, input_ids: torch.LongTensor, scores: Any) -> Any:
        if not scores.amax(dim=-1).isfinite().all():
            raise RunError(
                f"{self._settings.model} gave logits that are not finite. Set dtype to bfloat16 or "
                "float32 in engine_args, or check the weights."
            )
        if self._settings.temperature == 0:
            return scores
        scores = scores / self._settings.temperature
        if self._settings.top_p < 1:
            scores = TopPLogitsWarper(self._settings.top_p)(input_ids, scores)
        uniform = torch.stack(
            [
                torch.rand(scores.shape[-1], generator=stream, device=scores.device)
                for stream in self._streams
            ]
        )
        return scores - (-uniform.clamp_min(1e-20).log()).log()
