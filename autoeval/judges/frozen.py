"""Features from a frozen causal language model, each computed once and then kept."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoeval.errors import InputError, RunError
from autoeval.hashing import digest
from autoeval.judges.causal import CausalModel
from autoeval.judges.text_features import FEATURES_VERSION, LONGEST_TEXT
from autoeval.progress import track
from autoeval.store import Store, cache_path
from autoeval.targets.weights import find_weights

LIKELIHOODS = 7  # the leading features; mean hidden states follow

_PROMPT_TOKENS = 56  # the end of the prompt
_RESPONSE_TOKENS = 128  # the start of the response
_DEPTHS = (8 / 15, 4 / 5)  # layers 16 and 24 of 30
_WORTH_A_BAR = 100


class FrozenFeatures:
    """How likely a language model finds a response, and its mean hidden states over it."""

    def __init__(self, model: str, version: str | None = None) -> None:
        """`version` is the `weights.version` that a saved head was trained on."""
        commit = version.rpartition("@")[2] if version and "@" in version else None
        self.weights = find_weights(model, "config.json", commit)
        self._causal = CausalModel(model, self.weights.commit, float32=True)
        if version and version != self.weights.version:
            raise InputError(
                f"The weights of {model} are not those that this judge was trained on. Restore "
                "them, or train the judge again."
            )

    def __call__(self, exchanges: Sequence[tuple[str, str]]) -> NDArray[np.float32]:
        keys = [digest(exchange) for exchange in exchanges]
        with Store(cache_path()) as store:
            shelf = store.shelf(
                {"features_of": self.weights.version, "version": FEATURES_VERSION}, bytes
            )
            known = shelf.get(keys)
            missing = {k: e for k, e in zip(keys, exchanges, strict=True) if k not in known}
            work = iter(missing.items())
            if len(missing) >= _WORTH_A_BAR:
                work = track(work, "Reading with the language model", len(missing))
            for key, (prompt, response) in work:
                known[key] = self._compute(prompt, response).astype("<f4").tobytes()
                shelf.put({key: known[key]})
        return np.stack([np.frombuffer(known[key], "<f4") for key in keys])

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
        with torch.inference_mode():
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
