"""The method: read votes, judge responses, and place models on an Arena board.

Only the names in `__init__.pyi` are public. Each command is a function of `pipelines`.
"""

import os

from lazy_loader import attach_stub

# The hub's libraries would report on this machine, and ask a service to convert a model's weights.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
# Without it, polars cannot open a table with times in a zone such as +05:30.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
