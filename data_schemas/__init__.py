"""What records, settings and stored files look like. `__init__.pyi` has the public names."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
