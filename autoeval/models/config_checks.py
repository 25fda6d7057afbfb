"""What a checkpoint's config.json rules out, before anything is imported or loaded."""

import json
from typing import Any

from autoeval.errors import InputError
from autoeval.models.encoding import check_max_length
from autoeval.models.weights import Weights

_CLASSIFIER = "ForSequenceClassification"
_LANGUAGE_MODELS = ("ForCausalLM", "ForMaskedLM", "LMHeadModel")


def check_causal(name: str, weights: Weights) -> None:
    """With tied embeddings a classifier would load as a language model, and write noise."""
    if any("Classification" in kind for kind in _config(weights).get("architectures") or []):
        raise InputError(
            f"{name} is not a causal language model: it has a classifier's head. Name a model "
            "that writes text. A reward model is a judge, as rm:MODEL."
        )


def check_reward_model(name: str, weights: Weights, max_length: int | None, trusted: bool) -> None:
    config = _config(weights)
    kinds = config.get("architectures") or []
    is_classifier = any(kind.endswith(_CLASSIFIER) for kind in kinds)
    if f"AutoModel{_CLASSIFIER}" in (config.get("auto_map") or {}):
        if not (trusted or is_classifier):
            raise InputError(
                f"{name} computes its reward in code of its own. Read that code, and allow it "
                "with trust_remote_code."
            )
    elif is_classifier and (labels := len(config.get("id2label") or ())) > 1:
        raise no_reward_model(name, f"has {labels} labels, and a reward model has one")
    elif "vision_config" not in config and any(kind.endswith(_LANGUAGE_MODELS) for kind in kinds):
        raise no_reward_model(name, f"has no reward head (its config.json names a {kinds[0]})")
    text = config.get("text_config") or config
    check_max_length(name, max_length, text.get("max_position_embeddings", text.get("n_positions")))


def no_reward_model(name: object, fault: str) -> InputError:
    return InputError(
        f"{name} {fault}. Choose a reward model, or train one from it: "
        f"autoeval train VOTES --backbone {name} --out DIR"
    )


def _config(weights: Weights) -> dict[str, Any]:
    """Empty if it is damaged, which loading explains."""
    path = weights.file("config.json")
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (ValueError, TypeError):
        return {}
