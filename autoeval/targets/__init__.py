"""Targets turn prompts into responses: vLLM, transformers, a server, or recorded answers."""

from autoeval.targets.collect import collect_responses
from autoeval.targets.opening import open_target, open_targets, settings_taken
from autoeval.targets.target import Target

__all__ = ["Target", "collect_responses", "open_target", "open_targets", "settings_taken"]
