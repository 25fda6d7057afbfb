"""A command's help as plain text. Drawing it with rich takes longer than all else at the start."""

from enum import StrEnum
from typing import Any

from typer.core import TyperCommand, TyperOption


class Section(StrEnum):
    """The headings of the help, in their order."""

    ARGUMENTS = "Arguments"
    GENERAL = "Options"
    MODEL = "Model"
    VOTES = "Votes"
    TUNING = "Fine-tuning"
    TARGETS = "Targets"
    JUDGE = "Judge"
    SERVERS = "Servers"
    PLACING = "Placing"
    SPENDING = "Spending"
    BOARD = "Board"
    READING = "Reading files"


class SectionedCommand(TyperCommand):
    """Lists the options under their sections' headings."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {section: [] for section in Section}
        for parameter in self.get_params(ctx):
            heading: str = Section.ARGUMENTS
            if isinstance(parameter, TyperOption):
                heading = parameter.rich_help_panel or Section.GENERAL
            sections[heading].append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
