"""Vectors from a frozen image encoder, and from its text tower if it has one, like CLIP's.

Saved heads depend on every detail here. Any change needs a new _VERSION.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pickle import UnpicklingError
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from autoeval.data.images import image_digest, load_image
from autoeval.errors import InputError, RunError, brief
from autoeval.models.devices import needing_memory
from autoeval.models.weights import Weights
from autoeval.runtime.hashing import digest
from autoeval.runtime.store import computed_once
from data_schemas.messages import Part

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"

_VERSION = 1
_BATCH = 16
_DEPTH = 3 / 4  # layer 9 of 12, chosen on votes on generated images
_WINDOWS = 4  # a text tower holds a sentence or two, so a longer text is read in pieces
_LONGEST_TEXT = 4000  # characters, more than those windows hold

Vectors = NDArray[np.float32]


class Encoder:
    """Each vector is computed once and then kept. The model is loaded only for a missing one."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    @cached_property
    def reads_text(self) -> bool:
        config = self.weights.file("config.json")
        return config is not None and "text_config" in json.loads(config.read_bytes())

    def images(self, parts: Sequence[Part]) -> Vectors:
        """Each image's embedding, of unit length; then its mean hidden state at _DEPTH."""
        vectors = computed_once(
            {"images_of": self.weights.version, "depth": _DEPTH, "version": _VERSION},
            {image_digest(part): part for part in parts},
            self._images,
            "Looking at images",
        )
        return np.stack([vectors[image_digest(part)] for part in parts])

    def texts(self, texts: Sequence[str]) -> Vectors:
        """Unit vectors in the space of the images' embeddings."""
        # These towers are trained on lower case, which SigLIP 2's tokenizer does not supply.
        plain = [" ".join(text[:_LONGEST_TEXT].lower().split()) for text in texts]
        vectors = computed_once(
            {"texts_of": self.weights.version, "version": _VERSION},
            {digest(text): text for text in plain},
            self._texts,
            "Reading what the images should show",
        )
        return np.stack([vectors[digest(text)] for text in plain])

    def close(self) -> None:
        self.__dict__.pop("_model", None)

    def _images(self, parts: list[Part]) -> Iterator[Vectors]:
        import torch

        processor, model = self._processor, self._model
        see = model.get_image_features if self.reads_text else model
        for start in range(0, len(parts), _BATCH):
            images = [load_image(part) for part in parts[start : start + _BATCH]]
            pixels = processor(images, return_tensors="pt", input_data_format="channels_first")
            with torch.inference_mode(), needing_memory():
                output = see(**pixels.to(model.device), output_hidden_states=True)
            # A plain encoder's pooler is often missing from its checkpoint, and so is random.
            whole = output.pooler_output if self.reads_text else _mean(output.last_hidden_state)
            inner = _mean(output.hidden_states[round(_DEPTH * (len(output.hidden_states) - 1))])
            yield from self._finite(torch.cat([_unit(whole), inner], dim=1))

    def _texts(self, texts: list[str]) -> Iterator[Vectors]:
        import torch

        for start in range(0, len(texts), _BATCH):
            windows = [self._windows(text) for text in texts[start : start + _BATCH]]
            inputs = {
                name: torch.cat([own[name] for own in windows]).to(self._model.device)
                for name in windows[0]
            }
            with torch.inference_mode(), needing_memory():
                pieces = _unit(self._model.get_text_features(**inputs).pooler_output)
            texts_pieces = pieces.split([len(own["input_ids"]) for own in windows])
            yield from self._finite(_unit(torch.stack([own.sum(dim=0) for own in texts_pieces])))

    def _windows(self, text: str) -> dict[str, "Tensor"]:
        tokens = self._tokenizer(
            text,
            padding="max_length",  # SigLIP reads its last position, padding or not
            max_length=self._model.config.text_config.max_position_embeddings,
            truncation=True,
            return_overflowing_tokens=True,
            split_special_tokens=True,
            return_tensors="pt",
        )
        return {name: tokens[name][:_WINDOWS] for name in self._tokenizer.model_input_names}

    def _finite(self, vectors: "Tensor") -> Vectors:
        if not vectors.isfinite().all():
            raise RunError(f"{self.weights.location} gave non-finite features. Use another model.")
        return vectors.cpu().numpy()

    @cached_property
    def _model(self) -> Any:
        import torch
        from transformers import AutoModel

        from autoeval.models.placement import place

        model = self._loaded(AutoModel, dtype=torch.float32)
        if self.reads_text and not hasattr(model, "get_text_features"):
            raise self._unusable("it gives no text embeddings")
        return place(model, self.weights.location)

    @cached_property
    def _processor(self) -> Any:
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        # Pillow's resizing, so that the vectors are the same with and without torchvision.
        return self._loaded(AutoImageProcessor, backend="pil")

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return self._loaded(AutoTokenizer)

    def _loaded(self, kind: Any, **options: Any) -> Any:
        try:
            return self.weights.checkpoint().load(kind, **options)
        except (OSError, ValueError, ImportError, UnpicklingError) as error:
            raise self._unusable(brief(error)) from error

    def _unusable(self, reason: str) -> InputError:
        return InputError(
            f"{self.weights.location} cannot be used as the image encoder ({reason}). Name a model "
            f"like {DEFAULT_ENCODER}."
        )


def _mean(states: "Tensor") -> "Tensor":
    """Over the patches of a transformer, or the map of a convolutional network."""
    return states.mean(dim=1) if states.ndim == 3 else states.mean(dim=(2, 3))


def _unit(vectors: "Tensor") -> "Tensor":
    lengths: Tensor = vectors.norm(dim=1, keepdim=True)
    return vectors / lengths.clamp(min=1e-12)
