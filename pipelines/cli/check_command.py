"""`check`."""

from typing import Annotated, Any

import typer

import pipelines
from autoeval.errors import InputError
from pipelines.cli import options as groups
from pipelines.cli.options import taking
from pipelines.cli.printing import show
from pipelines.cli.values import read_settings


@taking(groups.reading)
def check(
    files: Annotated[list[str], typer.Argument(help=f"{groups.VOTES_HELP}, or of answers.")],
    as_json: groups.Json = False,
    **options: Any,
) -> None:
    """Say what was understood of some files, and list their bad rows."""
    reading = read_settings(options)
    result = pipelines.check(files, reading)
    show(result, as_json)
    if result.bad_rows and not reading.skip_bad_rows:
        raise InputError(
            f"{result.bad_rows:,} of {result.rows:,} rows are bad, and would stop a run. Mend "
            "them, or leave them out with --skip-bad-rows."
        )
    if not result.outcomes:
        raise InputError(f"No row holds usable {result.holds}. Check the export.")
