"""Features from a frozen causal language model, each computed once and then kept."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import starmap

import numpy as np
from numpy.typing import NDArray

from autoeval.errors import RunError
from autoeval.judges.light.blocks import Block
from autoeval.judges.light.text_features import FEATURES_VERSION, LONGEST_TEXT
from autoeval.judges.light.turns import exchanges_of
from autoeval.models.causal import CausalModel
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
        tokenizer = self._causal.tokenizer
        ids = partial(
            tokenizer.encode, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        asked = ids(" " + prompt.strip()[-LONGEST_TEXT:])[-_PROMPT_TOKENS:]
        answer = ids(" " + response.strip()[:LONGEST_TEXT])[:_RESPONSE_TOKENS] or ids("\n\nUser:")
        start = tokenizer.encode("User:")  # with the model's BOS, if it has one
        context = start + asked + ids("\n\nAssistant:")
        log_p, output = self._causal.log_probabilities(
            context + answer, len(context), output_hidden_states=True
        )
        layers = len(output.hidden_states) - 1
        states = [output.hidden_states[round(d * layers)][0, -len(answer) :] for d in _DEPTHS]
        means = [state.float().mean(dim=0).cpu().numpy() for state in states]
        features = np.concatenate([likelihoods(log_p.numpy()), *means])
        if not np.isfinite(features).all():
            raise RunError(f"{self.weights.location} gave non-finite features. Use another model.")
        return features


def likelihoods(log_p: NDArray[np.float32]) -> NDArray[np.float32]:
    """Summaries of the log-probabilities of a response's tokens."""
    means = [log_p.mean(), log_p[:8].mean(), log_p[:32].mean()]
    extremes = [(log_p < -6).mean(), (log_p > -0.1).mean(), log_p.std(), log_p.min()]
    return np.array(means + extremes, dtype=np.float32)
