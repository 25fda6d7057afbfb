"""Sentence embeddings, each computed once and then kept."""

from collections.abc import Iterator, Sequence
from pickle import UnpicklingError

import numpy as np
from numpy.typing import NDArray

from autoeval.errors import InputError, brief
from autoeval.models.devices import needing_memory
from autoeval.models.weights import Weights
from autoeval.runtime.hashing import digest
from autoeval.runtime.store import Store, computed_once

_TOKENS = 128  # a prompt's start tells its topic, and sentence encoders are trained on no more
_BATCH = 32


def embed(
    texts: Sequence[str], weights: Weights, store: Store | None = None
) -> NDArray[np.float32]:
    """One unit vector a text: the mean of the encoder's last hidden states."""
    by_length = {digest(text): text for text in sorted(set(texts), key=lambda t: (len(t), t))}
    vectors = computed_once(
        {"embeddings_of": weights.version, "tokens": _TOKENS},
        by_length,
        lambda missing: _embedded(missing, weights),
        "Embedding texts",
        store,
    )
    return np.stack([vectors[digest(text)] for text in texts])


def _embedded(texts: list[str], weights: Weights) -> Iterator[NDArray[np.float32]]:
    import torch
    from transformers import AutoModel, AutoTokenizer

    from autoeval.models.placement import place

    try:
        tokenizer = weights.checkpoint().load(AutoTokenizer)
        model = weights.checkpoint().load(AutoModel, dtype=torch.float32)
    except (OSError, ValueError, UnpicklingError) as error:
        raise InputError(
            f"{weights.location} cannot be loaded ({brief(error)}). Name a sentence encoder as the "
            "domain's embedder."
        ) from error
    place(model, weights.location)
    for start in range(0, len(texts), _BATCH):
        batch = texts[start : start + _BATCH]
        tokens = tokenizer(
            batch, padding=True, truncation=True, max_length=_TOKENS, return_tensors="pt"
        ).to(model.device)
        with torch.inference_mode(), needing_memory():
            states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        yield from torch.nn.functional.normalize(states.sum(dim=1)).cpu().numpy()
