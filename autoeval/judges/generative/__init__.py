"""Language models that are prompted to judge."""

from typing import TYPE_CHECKING

from data_schemas.lazy import lazy_names

if TYPE_CHECKING:
    from autoeval.judges.generative.readout import GenerativeJudge

__all__ = ["GenerativeJudge"]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(__name__)
