"""The method: read votes, judge responses, and place models on an Arena board.

Only the names in `__all__` are public. Each command is a function of `pipelines`.
"""

from typing import TYPE_CHECKING

from data_schemas.lazy import lazy_names

if TYPE_CHECKING:
    from autoeval.errors import AutoEvalError, CapReached, InputError, RunError
    from autoeval.files import read_record
    from autoeval.judges.generative import GenerativeJudge
    from autoeval.lens import Lens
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
