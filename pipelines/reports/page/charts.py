"""The numbers behind the page's charts.

Marks are placed in percent, so a chart fills any width while its text keeps its size, and takes
its colours from the page, light or dark.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import ceil, floor, inf, log10
from typing import NamedTuple

import numpy as np

from data_schemas.board import BoardRow, Interval, PairRecord
from data_schemas.nightly import HistoryPoint
from pipelines.reports.views import View

_GAPS = (0, 10, 25, 50, 100, inf)
_LEAST_REACH, _LEAST_MARGIN = 200.0, 5.0  # in points
_MOST_NIGHTS = 60
_SHADES = (0.03, 0.1, 0.2)  # how far a win rate is from a half
FEW_VOTES = 10


class Axis(NamedTuple):
    low: float
    high: float

    def at(self, value: float) -> float:
        """In percent from the low end; a value beyond an end stays at that end."""
        return round(min(max(100 * (value - self.low) / (self.high - self.low), 0.0), 100.0), 1)

    def up(self, value: float) -> float:
        """The same for a vertical axis, as SVG counts from the top."""
        return round(100 - self.at(value), 1)

    def span(self, interval: Interval) -> tuple[float, float]:
        """An open bound runs to the end of the axis."""
        low, high = interval.low, interval.high
        return 0.0 if low is None else self.at(low), 100.0 if high is None else self.at(high)

    def ticks(self, most: int = 5) -> list[float]:
        least = (self.high - self.low) / most
        unit = 10.0 ** floor(log10(least))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
        return [step * n for n in range(ceil(self.low / step), floor(self.high / step) + 1)]

    def positions(self) -> list[float]:
        return [self.at(tick) for tick in self.ticks()]


SHARES = Axis(0.0, 1.0)


def axis(*groups: Iterable[Interval]) -> Axis:
    """Holds every score, and every bound but one so far out that it would squash the rest."""
    intervals = [one for group in groups for one in group]
    lowest, highest = (pick(one.score for one in intervals) for pick in (min, max))
    reach = max((highest - lowest) / 2, _LEAST_REACH)
    ends = [end for one in intervals for end in (one.score, one.low, one.high) if end is not None]
    low, high = max(min(ends), lowest - reach), min(max(ends), highest + reach)
    margin = max((high - low) * 0.03, _LEAST_MARGIN)
    return Axis(low - margin, high + margin)


def steady(rows: Sequence[BoardRow]) -> Sequence[Interval]:
    """For an axis, which the wide interval of one model with a few votes should not stretch."""
    if 2 * sum(row.few_votes for row in rows) >= len(rows):
        return rows
    return [
        Interval(score=row.score, low=None, high=None) if row.few_votes else row for row in rows
    ]


class GapBin(NamedTuple):
    label: str
    pairs: int
    right: float  # equal estimates count as half right


def accuracy_by_gap(view: View) -> Iterator[GapBin]:
    """Among pairs of models about so many live points apart, the share put in the right order."""
    live = np.array([one.live.score for one in view.checks])
    order = np.array([one.estimate.score for one in view.checks])
    if view.backtest and view.checks:  # as in the backtest's own figures
        order = np.where([one.informed for one in view.backtest.models], order, live.mean())
    pairs, right = np.zeros((2, len(_GAPS)))
    for own, estimate in zip(live, order, strict=True):  # all pairs at once may be millions
        bins = np.searchsorted(_GAPS, own - live)
        pairs += np.bincount(bins, minlength=len(_GAPS))
        right += np.bincount(bins, (np.sign((estimate - order).round(6)) + 1) / 2, len(_GAPS))
    for (low, high), count, correct in zip(pairwise(_GAPS), pairs[1:], right[1:], strict=True):
        if count:
            label = f"{low} to {high}" if high < inf else f"over {low}"
            yield GapBin(label, int(count), float(correct / count))


class Matrix(NamedTuple):
    models: list[str]
    cells: dict[tuple[str, str], PairRecord]
    left_out: int  # models with human votes
    is_graded: bool  # some votes are soft


def matrix(view: View, most: int) -> Matrix:
    cells = {(pair.model, pair.opponent): pair for pair in view.both_sides()}
    voted = [row.model for row in view.rows if row.source != "autoeval"] if cells else []
    is_graded = any(abs(p.win_rate - (p.wins + p.ties / 2) / p.votes) > 1e-5 for p in view.pairs)
    return Matrix(voted[:most], cells, len(voted[most:]), is_graded)


def shade(pair: PairRecord) -> str:
    """Its class in the style sheet."""
    if pair.votes < FEW_VOTES:
        return "quiet"
    lead = round(pair.win_rate - 0.5, 6)
    return f"{'up' if lead > 0 else 'down'}{sum(abs(lead) >= step for step in _SHADES)}"


class Trace(NamedTuple):
    """A model's history, in a square of 100 by 100."""

    axis: Axis
    band: str
    line: str
    marks: list[tuple[float, HistoryPoint]]  # the first night, the last, and each change of label


def trace(history: Sequence[HistoryPoint]) -> Trace:
    changes = {n for n in range(1, len(history)) if history[n].source != history[n - 1].source}
    marked = sorted({0, len(history) - 1} | changes)
    drawn = sorted({*marked, *range(0, len(history), ceil(len(history) / _MOST_NIGHTS))})
    first, last = history[0].date.toordinal(), history[-1].date.toordinal()
    days, scores = Axis(first, max(last, first + 1)), axis(history[n] for n in drawn)
    x = {n: days.at(history[n].date.toordinal()) for n in drawn}
    spans = [(x[n], *scores.span(history[n])) for n in drawn]
    if first == last:  # a band needs some width
        spans.append((100.0, *spans[-1][1:]))
    edge = [(at, low) for at, low, _ in spans] + [(at, high) for at, _, high in spans[::-1]]
    return Trace(
        scores,
        " ".join(f"{at:g},{100 - height:g}" for at, height in edge),
        " ".join(f"{x[n]:g},{scores.up(history[n].score):g}" for n in drawn),
        [(x[n], history[n]) for n in marked],
    )
