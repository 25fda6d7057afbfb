"""Losses, splits and trainers for reward models. To train one, call `pipelines.train`."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
