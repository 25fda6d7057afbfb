"""The HTML report: one file, with no script, that asks the network for nothing."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from math import isqrt

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import JsonValue

from autoeval.errors import listed
from autoeval.runtime.progress import printable
from data_schemas.backtest import Backtest
from data_schemas.board import Interval, Leaderboard
from data_schemas.comparison import Comparisons
from data_schemas.nightly import Nightly
from pipelines.reports import backtests, boards, comparisons, signals
from pipelines.reports.page import charts, scatter
from pipelines.reports.tables import (
    LABELS,
    bounds_text,
    caveat_text,
    counted,
    doubts_text,
    rank_text,
    ranks_text,
    shortened,
    votes_text,
)
from pipelines.reports.verdict import verdict
from pipelines.reports.views import Publishable, View, held, holds, mean_error

_KINDS = {Backtest: "backtest", Nightly: "nightly", Leaderboard: "leaderboard"}
_MOST_PAIRED, _MOST_CELLS = 60, 30_000  # models in one table of win rates, and cells in all


def report_html(result: Publishable, views: Sequence[View]) -> str:
    return rendered(
        "report.html",
        result=result,
        views=views,
        placed=list({name: one for view in views for name, one in view.targets.items()}.values()),
        kind=_KINDS.get(type(result), "ranking"),
        title=views[0].title,
        most_paired=min(_MOST_PAIRED, isqrt(_MOST_CELLS // len(views))),
    )


def comparison_html(result: Comparisons) -> str:
    ran = {one.model: one.identity for one in result.comparisons}
    ran[result.comparisons[0].baseline] = result.baseline
    return rendered(
        "comparison.html",
        result=result,
        gaps=[Interval(score=one.gap, low=one.low, high=one.high) for one in result.comparisons],
        zero=Interval(score=0, low=0, high=0),
        placed=[{"model": name, "identity": one, "judge": {}} for name, one in ran.items()],
        kind="comparison",
        title=None,
    )


def rendered(template: str, **values: object) -> str:
    style = files(__name__).joinpath("templates", "style.css").read_text("utf-8")
    style_hash = b64encode(hashlib.sha256(style.encode()).digest()).decode()
    page = _environment().get_template(template)
    return page.render(style=style, style_hash=style_hash, **values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a template is compiled to be rendered once, so that would only cost time
    )
    environment.filters |= {
        "bounds": bounds_text,
        "caveat": caveat_text,
        "counted": counted,
        "listed": listed,
        "short": shortened,
        "doubts": doubts_text,
        "rank": rank_text,
        "ranks": ranks_text,
        "votes": votes_text,
        "flat": _flat,
        "name": printable,
        "number": lambda value, form=",.0f": "-" if value is None else format(value, form),
    }
    environment.tests["plotted"] = scatter.is_plotted
    environment.globals |= {
        "charts": charts,
        "comparisons": comparisons,
        "figure": backtests.figure_text,
        "FIGURES": backtests.FIGURES,
        "held": held,
        "holds": holds,
        "LABELS": LABELS,
        "link_text": boards.link_text,
        "mean_error": mean_error,
        "scatter": scatter,
        "signals": signals,
        "SOURCES": boards.SOURCES,
        "target_text": boards.target_text,
        "verdict": verdict,
    }
    return environment


def _flat(value: JsonValue, path: str = "") -> Iterator[tuple[str, str]]:
    """Nested settings as dotted keys and their values, without those that are not set."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            yield from _flat(item, f"{path}[{index}]")
    elif value not in (None, []):
        yield path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
