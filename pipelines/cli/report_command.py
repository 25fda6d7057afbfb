"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

import pipelines
from autoeval.runtime.progress import printable
from pipelines.cli.options import GENERAL, flag, option


def report(
    result: Annotated[
        Path, typer.Argument(help="A saved ranking.json, backtest.json or board.json.")
    ],
    out: Annotated[Path, option(GENERAL, "The folder for the page, CSV, Markdown and JSON.")],
    no_text: Annotated[
        bool, flag(GENERAL, "--no-text", "Leave out prompts and responses, for publishing.")
    ] = False,
) -> None:
    """Make the HTML report, CSV and Markdown again from a saved result."""
    print(printable(str(pipelines.report(result, out, no_text))))
