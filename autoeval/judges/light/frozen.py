"""Features from a frozen causal language model, each computed once and then kept."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoeval.errors import RunError
from autoeval.judges.light.blocks import Block
from autoeval.judges.light.text_features import FEATURES_VERSION, LONGEST_TEXT
from autoeval.judges.light.turns import exchanges_of
from autoeval.models.causal import CausalModel
from autoeval.models.devices import needing_memory
from autoeval.models.weights import pinned_weights
from autoeval.runtime.hashing import digest
from autoeval.runtime.store import computed_once
from data_schemas.messages import Conversation

_ROLE = "language_model"
_LIKELIHOODS = 7  # the leading features; mean hidden states follow
_LIKELIHOOD_SD = 0.1
_STATES_SD = 0.5  # of all hidden states together, so that a wider model is no freer

_PROMPT_TOKENS = 56  # the end of the prompt
_RESPONSE_TOKENS = 128  # the start of the response
_DEPTHS = (8 / 15, 4 / 5)  # layers 16 and 24 of 30


class FrozenFeatures(Block):
    """How likely a language model finds a response, and its mean hidden states over it."""

    def __init__(self, model: str, versions: Mapping[str, str]) -> None:
        self.weights = pinned_weights(model, versions.get(_ROLE))
        self.versions = {_ROLE: self.weights.version}
        self._causal = CausalModel(model, self.weights.commit, float32=True)

    def __call__(self, conversations: Sequence[Conversation]) -> NDArray[np.float32]:
        exchanges, averaging = exchanges_of(conversations)
        keys = [digest(exchange) for exchange in exchanges]
        vectors = computed_once(
            {"features_of": self.weights.version, "version": FEATURES_VERSION},
            dict(zip(keys, exchanges, strict=True)),
            lambda missing: starmap(self._compute, missing),
            "Reading with the language model",
        )
        return np.asarray(averaging @ np.stack([vectors[key] for key in keys]), np.float32)

    def prior_sd(self, width: int) -> NDArray[np.float64]:
        states = width - _LIKELIHOODS
        return np.repeat([_LIKELIHOOD_SD, _STATES_SD / np.sqrt(states)], [_LIKELIHOODS, states])

    def close(self) -> None:
        self._causal.close()

    def _compute(self, prompt: str, response: str) -> NDArray[np.float32]:
        import torch

        model, tokenizer = self._causal.model, self._causal.tokenizer

        def ids(text: str) -> list[int]:
            plain: dict[str, Any] = {
                "add_special_tokens": False,
                "split_special_tokens": True,
                "verbose": False,
            }
            return list(tokenizer.encode(text, **plain))

        asked = ids(" " + prompt.strip()[-LONGEST_TEXT:])[-_PROMPT_TOKENS:]
        answer = ids(" " + response.strip()[:LONGEST_TEXT])[:_RESPONSE_TOKENS] or ids("\n\nUser:")
        start = tokenizer.encode("User:")  # with the model's BOS, if it has one
        tokens = torch.tensor([start + asked + ids("\n\nAssistant:") + answer], device=model.device)
        size = len(answer)
        with torch.inference_mode(), needing_memory():
            output = model(tokens, output_hidden_states=True, logits_to_keep=size + 1)
            logits = output.logits[0, -size - 1 : -1].float()
            losses = torch.nn.functional.cross_entropy(logits, tokens[0, -size:], reduction="none")
            layers = len(output.hidden_states) - 1
            states = [output.hidden_states[round(d * layers)][0, -size:].float() for d in _DEPTHS]
            means = torch.cat([state.mean(dim=0) for state in states])
        features = np.concatenate([likelihoods(-losses.cpu().numpy()), means.cpu().numpy()])
        if not np.isfinite(features).all():
            raise RunError(f"{self.weights.location} gave non-finite features. Use another model.")
        return features


def likelihoods(log_p: NDArray[np.float32]) -> NDArray[np.float32]:
    """Summaries of the log-probabilities of a response's tokens."""
    means = [log_p.mean(), log_p[:8].mean(), log_p[:32].mean()]
    extremes = [(log_p < -6).mean(), (log_p > -0.1).mean(), log_p.std(), log_p.min()]
    return np.array(means + extremes, dtype=np.float32)
