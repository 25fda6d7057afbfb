"""`nightly`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

import pipelines
from pipelines.cli.options import GENERAL, Json, flag, option
from pipelines.cli.printing import show

_CAPPED, _FAILED = 3, 4


def nightly(
    config: Annotated[Path, typer.Argument(help="A TOML file; see recipes/nightly.toml.")],
    dry_run: Annotated[
        bool, flag(GENERAL, "--dry-run", "Count requests, tokens and cost; call no model.")
    ] = False,
    date: Annotated[
        datetime | None, option(GENERAL, "The night's date, to replay the past. By default, today.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Take in new votes, place the models that lack them, and publish the board. For cron."""
    today = date.date() if date else None
    if dry_run:
        show(pipelines.dry_run_nightly(config, today), as_json)
        return
    result = pipelines.nightly(config, today)
    show(result, as_json)
    if result.failures:
        raise typer.Exit(_CAPPED if all(failure.capped for failure in result.failures) else _FAILED)
