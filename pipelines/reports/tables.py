"""What every report is made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.cells import cell_len

from autoeval.runtime.progress import printable
from data_schemas.board import BoardRow, Interval
from data_schemas.spend import DryRun, Purpose, Usage


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)
) -> str:
    """Columns are right-aligned, but for those in `left`. Nothing is wrapped or cut."""
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column in left else space + cell

    return "\n".join("  ".join(map(padded, range(len(widths)), line)).rstrip() for line in lines)


def bounds_text(interval: Interval) -> str:
    low, high = (
        "open" if bound is None else f"{bound:.0f}" for bound in (interval.low, interval.high)
    )
    return f"{low} to {high}"


def ranks_text(row: BoardRow) -> str:
    """The ranks that the intervals allow."""
    return f"{row.best_rank}-{row.worst_rank}" if row.best_rank < row.worst_rank else str(row.rank)


def usage_text(usage: Mapping[Purpose, Usage]) -> str:
    rows = []
    for purpose, used in usage.items():
        counts = (f"{n:,}" for n in (used.requests, used.prompt_tokens, used.completion_tokens))
        rows.append([purpose, *counts, "-" if used.cost is None else f"{used.cost:.4f}"])
    return table(["for", "requests", "prompt tokens", "completion tokens", "cost"], rows)


def dry_run_text(plan: DryRun) -> Iterator[str]:
    yield from (usage_text(plan.usage), "No model was called. Tokens are estimates.")


def any_used(usage: Mapping[Purpose, Usage]) -> list[str]:
    """The table, if a model was called at all."""
    return [usage_text(usage)] if any(used.requests for used in usage.values()) else []
