"""Losses, splits and trainers for reward models. To train one, call `pipelines.train`."""

from typing import TYPE_CHECKING

from data_schemas.lazy import lazy_names

if TYPE_CHECKING:
    from rm_training.loss import log_probabilities

__all__ = ["log_probabilities"]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(__name__)
