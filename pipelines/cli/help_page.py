"""A command's help as plain text. Drawing it with rich takes longer than all else at the start."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand, TyperOption

from pipelines.cli.options import GENERAL


class SectionedCommand(TyperCommand):
    """Lists the options under their groups' headings."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict[str, list[Any]](list, {"Arguments": [], GENERAL: []})
        for parameter in self.get_params(ctx):
            heading = "Arguments"
            if isinstance(parameter, TyperOption):
                heading = parameter.rich_help_panel or GENERAL
            sections[heading].append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
