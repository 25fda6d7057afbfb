"""A result as a notebook shows it: the decision, the plot and the table."""

from base64 import b64encode
from html import escape

from data_schemas.board import Leaderboard
from data_schemas.comparison import Comparisons
from data_schemas.pairing import NextBattles
from pipelines.reports import comparisons, report
from pipelines.reports.boards import BOARD_HEADER, board_cells
from pipelines.reports.page import rendered
from pipelines.reports.pictures import picture_bytes
from pipelines.reports.plots import Plottable, plotted_rows, result_figure
from pipelines.reports.verdict import verdict
from pipelines.reports.views import views_of


def result_html(result: Plottable | NextBattles) -> str:
    if isinstance(result, NextBattles):  # it has no plot
        return f"<pre>{escape(report(result))}</pre>"
    if isinstance(result, Comparisons):
        first, *others = result.comparisons
        lines = [comparisons.opening(result), *(() if others else comparisons.explanation(first))]
        lines += comparisons.notes(result)
        header, rows = comparisons.SUMMARY_HEADER, list(comparisons.summary_rows(result))
    else:
        header, rows = BOARD_HEADER, list(map(board_cells, plotted_rows(result)))
        if isinstance(result, Leaderboard):
            lines = [f"The first {len(rows)} of {len(result.models)} models, by human votes."]
        else:
            lines = [verdict(views_of(result)[0])]
    plot = b64encode(picture_bytes(result_figure(result), "png", dpi=100)).decode()
    return rendered(
        "notebook.html", lines=lines, header=header, rows=rows, plot=plot, warnings=result.warnings
    )
