"""Sentence embeddings, each computed once and then kept."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoeval.errors import InputError
from autoeval.hashing import digest
from autoeval.progress import track
from autoeval.store import Store
from autoeval.targets.target import brief
from autoeval.targets.weights import Weights, find_weights

_TOKENS = 128  # a prompt's start tells its topic, and sentence encoders are trained on no more
_BATCH = 32


def embed(texts: Sequence[str], model: str, store: Store) -> NDArray[np.float32]:
    """One unit vector a text: the mean of the encoder's last hidden states."""
    weights = find_weights(model, "config.json")
    shelf = store.shelf({"embeddings_of": weights.version, "tokens": _TOKENS}, bytes)
    keys = [digest(text) for text in texts]
    known = shelf.get(keys)
    missing = {text for key, text in zip(keys, texts, strict=True) if key not in known}
    if missing:
        batches = _embedded(sorted(missing, key=lambda text: (len(text), text)), weights)
        for vectors in track(batches, "Embedding prompts", len(missing), size=len):
            shelf.put(vectors)
            known |= vectors
    return np.stack([np.frombuffer(known[key], "<f4") for key in keys])


def _embedded(texts: list[str], weights: Weights) -> Iterator[dict[str, bytes]]:
    import torch
    from transformers import AutoModel, AutoTokenizer

    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    options: dict[str, Any] = {"revision": weights.commit, "trust_remote_code": False}
    try:
        tokenizer = AutoTokenizer.from_pretrained(weights.location, **options)
        model = AutoModel.from_pretrained(weights.location, dtype=torch.float32, **options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{weights.location} cannot be loaded ({brief(error)}). Name a sentence encoder as the "
            "domain's embedder."
        ) from error
    model.to(device)
    for start in range(0, len(texts), _BATCH):
        batch = texts[start : start + _BATCH]
        tokens = tokenizer(
            batch, padding=True, truncation=True, max_length=_TOKENS, return_tensors="pt"
        ).to(device)
        with torch.inference_mode():
            states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        vectors = torch.nn.functional.normalize(states.sum(dim=1)).cpu().numpy().astype("<f4")
        yield {digest(text): vector.tobytes() for text, vector in zip(batch, vectors, strict=True)}
