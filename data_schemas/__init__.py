"""What records, settings and stored files look like. Only the names in `__init__.pyi` are public."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
