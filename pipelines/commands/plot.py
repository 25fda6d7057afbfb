"""A result's plot, as a file."""

from pathlib import Path

from autoeval.errors import InputError
from autoeval.runtime.files import write_bytes
from pipelines.reports.pictures import picture_bytes
from pipelines.reports.plots import Plottable, result_figure


def plot(result: Plottable, file: str | Path) -> Path:
    """Saves the gaps of a comparison, or the scores of a board, as SVG or PNG by the suffix."""
    path = Path(file).expanduser()
    if (form := path.suffix.lower().removeprefix(".")) not in ("svg", "png"):
        raise InputError(f"{file} is neither SVG nor PNG. End its name in .svg or .png.")
    if not isinstance(result, Plottable):
        raise InputError(
            f"A {type(result).__name__} has no plot. Give the result of compare, rank, leaderboard "
            "or backtest."
        )
    write_bytes(picture_bytes(result_figure(result), form, dpi=150), path)
    return path
