"""The report of `nightly`."""

from collections.abc import Iterator

from data_schemas.nightly import DomainBoard, Nightly
from pipelines.reports.boards import board_text
from pipelines.reports.tables import any_used, bounds_text, table


def night_text(board: DomainBoard) -> Iterator[str]:
    yield board_text(board.models)
    if board.record:
        rows = [
            [
                one.model,
                one.date,
                f"{one.estimate.score:.0f}",
                bounds_text(one.estimate),
                f"{one.live.score:.0f}" if one.live else "-",
                f"{one.human_votes:,}",
                "" if one.settled else "too few votes to tell",
            ]
            for one in board.record
        ]
        header = ["model", "first placed", "estimate", "95% interval", "live", "votes", ""]
        yield table(header, rows, left=(0, 6))
    if not isinstance(board, Nightly):
        return
    if board.unchanged:
        yield f"Nothing is new since {board.date}."
        return
    yield f"{board.human_votes:,} human votes; {board.repeated_votes:,} repeats were left out."
    if board.refreshes and (last := board.refreshes[-1]).date == board.date:
        yield f"A new reward model was {'' if last.adopted else 'not '}adopted. {last.reason}"
    yield from any_used(board.usage)
