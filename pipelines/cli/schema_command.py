"""`schema`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import pipelines
from pipelines.cli.options import GENERAL, option


def schema(
    name: Annotated[
        str | None, typer.Argument(help="Such as ranking or rank-config. By default, all by name.")
    ] = None,
    out: Annotated[
        Path | None, option(GENERAL, "Save each here as NAME.schema.json, and print the names.")
    ] = None,
) -> None:
    """Export the JSON Schemas of the results and the config files."""
    schemas = pipelines.schema(name, out)
    print("\n".join(schemas) if out else json.dumps(schemas[name] if name else schemas, indent=2))
