"""A sequence-classification reward model on vLLM, fed the token ids that transformers would get."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from transformers import AutoTokenizer

from autoeval.errors import InputError, RunError
from autoeval.judges.neural.architectures import kind_of
from autoeval.judges.neural.prescribed import Prescription
from autoeval.judges.neural.reward_model import Backbone
from autoeval.judges.scorer import Scorer, Scores
from autoeval.models.encoding import Encoder, reward_template
from autoeval.models.loading import loading
from autoeval.models.token_ids import before_padding
from autoeval.models.vllm_process import (
    check_engine_args,
    context_limit,
    gpus_of,
    require_vllm,
    running,
    start_vllm,
    stop_vllm,
)
from autoeval.models.weights import Weights
from data_schemas.judges import JudgeSettings
from data_schemas.messages import Conversation

_AS_LONG_AS_FITS = -1


class VllmScorer(Scorer):
    def __init__(self, weights: Weights, settings: JudgeSettings, prescribed: Prescription) -> None:
        backbone = Backbone(weights.location, weights.commit, bool(settings.trust_remote_code))
        name, config = backbone.name, backbone.config
        if kind_of(backbone) != "classifier":
            raise InputError(
                f"{name} sees images, and only text reward models run on vLLM. Leave "
                "--judge-engine out."
            )
        require_vllm(f"The judge rm:{name}", "leave --judge-engine out")
        # vLLM would turn any other model into a classifier, with a random head.
        if config.num_labels != 1 or not any(
            "ForSequenceClassification" in kind for kind in config.architectures or []
        ):
            raise InputError(
                f"{name} has no reward head: it is not a sequence classifier with one label. "
                "Choose a reward model; for one that brings its own code, leave --judge-engine out."
            )
        check_engine_args(settings.engine_args or {})
        with loading(name):
            self._tokenizer = backbone.load(AutoTokenizer)
        self._tokenizer.chat_template = reward_template(self._tokenizer)
        self._weights, self._settings, self._prescribed = weights, settings, prescribed
        self._pad = getattr(config.get_text_config(), "pad_token_id", None)
        self._engine: Any = None
        self.gpus = gpus_of(settings.engine_args or {})

    def score(self, conversations: Sequence[Conversation]) -> Scores:
        from vllm import PoolingParams

        if self._engine is None:
            self._start()
        encoded = [self._encoder.encode(self._prescribed.shown(one)) for one in conversations]
        if (longest := max((one.length for one in encoded), default=0)) > self._room:
            raise RunError(
                f"A conversation has {longest:,} tokens, and vLLM has memory for {self._room:,} "
                f"beside {self._weights.location}. Set --judge-max-length to at most that."
            )
        with running(self._weights.location, "rewards"):
            outputs = self._engine.encode(
                [{"prompt_token_ids": before_padding(one.ids, self._pad)} for one in encoded],
                PoolingParams(use_activation=False),  # or the reward comes back squashed
                pooling_task="classify",
                use_tqdm=False,
            )
        rewards = np.array([output.outputs.data.item() for output in outputs])
        return Scores(rewards, np.array([one.cut for one in encoded]))

    def close(self) -> None:
        if self._engine is not None:
            stop_vllm(self._engine.llm_engine)
            self._engine = None

    @property
    def _room(self) -> int:
        return int(self._engine.llm_engine.model_config.max_model_len)

    def _start(self) -> None:
        """Where a text is cut never depends on the GPU, unless the user sized the engine."""
        settings, trusted = self._settings, bool(self._settings.trust_remote_code)
        options = {"runner": "pooling", **(settings.engine_args or {})}
        chosen = settings.max_length or self._prescribed.max_length
        own: int = self._tokenizer.model_max_length
        length = settings.max_length or min(chosen or own, own)
        if "max_model_len" in options:
            self._engine = start_vllm(self._weights, trusted, options)
            length = min(length, self._room)
        else:
            length = min(length, context_limit(self._weights, trusted, options))
            options["max_model_len"] = length if chosen else _AS_LONG_AS_FITS
            self._engine = start_vllm(self._weights, trusted, options, "--judge-max-length")
        self._encoder = Encoder(self._tokenizer, length)
