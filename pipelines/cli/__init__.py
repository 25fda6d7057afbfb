"""The `autoeval` command: a thin skin over the functions of `pipelines`."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

import autoeval
from autoeval.errors import AutoEvalError, CapReached, needing_room
from autoeval.runtime.progress import note
from pipelines.cli.help_page import SectionedCommand
from pipelines.cli.verbs import COMMANDS

app = typer.Typer(
    help="Rank a new model on the day it is released: Arena scores with honest intervals.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 100},
)
for command in COMMANDS:
    app.command(cls=SectionedCommand, short_help=command.__doc__)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"autoeval {autoeval.VERSION}")
        raise typer.Exit


@app.callback()
def _before_a_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the release and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(50_000)  # by default, a seventh of the imports' time goes to seeking garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # cron's locale may not hold a model's name
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.stderr.isatty():  # the libraries' own bars would fill a log
        os.environ.setdefault("TQDM_DISABLE", "1")
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with needing_room("A file"):
            app(arguments, prog_name="autoeval")
    except SystemExit as stop:
        if stop.code == 130:  # Typer's answer to Ctrl-C
            note("Interrupted. Run the same command to go on from the work that is saved.")
        raise
    except CapReached as stop:
        note(str(stop))
        sys.exit(3)
    except AutoEvalError as error:
        note(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        if error.filename is None:
            raise
        note(f"Error: {error.filename} cannot be used ({error.strerror}). Check that path.")
        sys.exit(2)
