"""Targets turn prompts into responses: vLLM, transformers, a server, or recorded answers."""

from typing import TYPE_CHECKING

from data_schemas.lazy import lazy_names

if TYPE_CHECKING:
    from autoeval.models.collect import collect_responses
    from autoeval.targets.kinds import settings_taken
    from autoeval.targets.opening import open_target, open_targets
    from autoeval.targets.target import Target

__all__ = ["Target", "collect_responses", "open_target", "open_targets", "settings_taken"]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(__name__)
