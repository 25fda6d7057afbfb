"""A result as a notebook shows it: the decision, the plot and the table."""

from base64 import b64encode

from data_schemas.board import Leaderboard
from data_schemas.comparison import Comparisons
from pipelines.reports import comparisons
from pipelines.reports.boards import BOARD_HEADER, board_cells
from pipelines.reports.page import rendered
from pipelines.reports.pictures import picture_bytes
from pipelines.reports.plots import Plottable, result_figure
from pipelines.reports.verdict import verdict
from pipelines.reports.views import views_of

_MOST_ROWS = 60


def result_html(result: Plottable) -> str:
    if isinstance(result, Comparisons):
        first, *others = result.comparisons
        lines = [comparisons.opening(result), *(() if others else comparisons.explanation(first))]
        lines += comparisons.notes(result)
        header, rows = comparisons.SUMMARY_HEADER, list(comparisons.summary_rows(result))
    elif isinstance(result, Leaderboard):
        shown = result.models[:_MOST_ROWS]
        lines = [f"The first {len(shown)} of {len(result.models)} models, by human votes."]
        header, rows = BOARD_HEADER, list(map(board_cells, shown))
    else:
        view = views_of(result)[0]
        lines, header, rows = [verdict(view)], BOARD_HEADER, list(map(board_cells, view.folded()))
    plot = b64encode(picture_bytes(result_figure(result), "png", dpi=100)).decode()
    return rendered(
        "notebook.html", lines=lines, header=header, rows=rows, plot=plot, warnings=result.warnings
    )
