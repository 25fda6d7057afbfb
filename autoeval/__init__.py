"""The method: read votes, judge responses, and place models on an Arena board.

Only the names in `__all__` are public. Each command is a function of `pipelines`.
"""

import os
from typing import TYPE_CHECKING

from data_schemas.lazy import lazy_names

# The hub's libraries would report on this machine, and ask a service to convert a model's weights.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")

if TYPE_CHECKING:
    from autoeval.errors import AutoEvalError, CapReached, InputError, RunError
    from autoeval.judges.generative.readout import GenerativeJudge
    from autoeval.lens import Lens
    from autoeval.runtime.files import read_record
    from autoeval.version import VERSION

__all__ = [
    "VERSION",
    "AutoEvalError",
    "CapReached",
    "GenerativeJudge",
    "InputError",
    "Lens",
    "RunError",
    "read_record",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(__name__)
