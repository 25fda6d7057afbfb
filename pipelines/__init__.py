"""One function per verb of the command line. Each is imported when first used."""

from pkgutil import resolve_name

from lazy_loader import attach_stub

from data_schemas.base import Tabular

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)

Tabular.as_html = lambda result: resolve_name("pipelines.reports.notebook:result_html")(result)
