"""What every report is made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.cells import cell_len

from autoeval.checks.faults import KINDS
from autoeval.runtime.progress import printable
from data_schemas.backtest import HeldOutModel
from data_schemas.board import BoardRow, Interval
from data_schemas.placement import TargetRow
from data_schemas.spend import DryRun, Purpose, Usage

LABELS: dict[str, str] = {fault: kind.label for fault, kind in KINDS.items()}
LABELS |= {
    "few_prompts": "too few prompts",
    "few_families": "too few families",
    "no_skill": "a judge without skill",
    "signals_disagree": "signals that disagree",
}

_NO_LIMIT = 1200  # points: odds of a thousand to one. A bound so far out is the formula's own.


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


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def shortened(name: str, longest: int = 40) -> str:
    """Keeps both ends, as relatives differ in their last words."""
    name, half = printable(name), longest // 2
    return name if len(name) <= longest else f"{name[: half - 1]}…{name[-half:]}"


def is_published(row: Interval) -> bool:
    """Whether it is the row of a published board that took the place of votes."""
    return isinstance(row, BoardRow) and not row.votes and row.low == row.score == row.published


def bounds_text(interval: Interval) -> str:
    if is_published(interval):
        return "-"
    low, high = (
        None if bound is None or abs(bound - interval.score) > _NO_LIMIT else f"{bound:.0f}"
        for bound in (interval.low, interval.high)
    )
    return limits_text(low, high)


def limits_text(low: str | None, high: str | None) -> str:
    if low and high:
        return f"{low} to {high}"
    lower = f"from {low}" if low else "no lower limit"
    return f"{lower}, up to {high}" if high else f"{lower}, no upper limit"


def rank_text(row: BoardRow) -> str:
    return str(row.rank) if row.has_rank else "-"


def ranks_text(row: BoardRow) -> str:
    """The ranks that the intervals allow."""
    spread = row.has_rank and row.best_rank < row.worst_rank
    return f"{row.best_rank}-{row.worst_rank}" if spread else rank_text(row)


def votes_text(row: BoardRow) -> str:
    """People's and a judge's are worth different things, so they are never summed."""
    if row.source == "autoeval":
        return f"{row.votes:,} by the judge"
    if row.source == "mixed" and isinstance(row, TargetRow):
        return f"{row.human_votes:,}, and {row.soft_votes:,} by the judge"
    return f"{row.votes:,}"


def doubts_text(row: BoardRow | HeldOutModel) -> str:
    """A few words for each."""
    return ", ".join(LABELS[doubt.kind] for doubt in row.doubts)


def caveat_text(row: BoardRow) -> str:
    return "not comparable" if not row.is_comparable else "few votes" * row.few_votes


def untrusted_text(row: BoardRow | HeldOutModel) -> str:
    return "" if row.trusted else f"UNTRUSTED: {doubts_text(row)}."


def usage_text(usage: Mapping[Purpose, Usage]) -> str:
    rows = []
    for purpose, used in usage.items():
        counts = (f"{n:,}" for n in (used.requests, used.prompt_tokens, used.completion_tokens))
        rows.append([purpose, *counts, "-" if used.cost is None else f"{used.cost:.4f}"])
    return table(["for", "requests", "prompt tokens", "completion tokens", "cost"], rows)


def dry_run_text(plan: DryRun) -> Iterator[str]:
    yield from (usage_text(plan.usage), "No model was called. Tokens are estimates.")
    if plan.usage["calibration"].requests:
        yield "The calibration may stop well short of that, unless --calibration-samples is given."


def any_used(usage: Mapping[Purpose, Usage]) -> list[str]:
    """The table, if a model was called at all."""
    return [usage_text(usage)] if any(used.requests for used in usage.values()) else []
