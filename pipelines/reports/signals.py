"""What each signal says, and what it is worth."""

from collections.abc import Iterator, Sequence

from autoeval.runtime.progress import printable
from data_schemas.backtest import SignalAgreement
from data_schemas.placement import CalibrationReport, TargetReport
from data_schemas.signals import SignalPart
from pipelines.reports.tables import bounds_text, table

WORTH_NOTE = (
    "Each row is over the models that have that signal. What a signal is worth is the error "
    "without it, less that with all."
)


def speaking(target: TargetReport) -> list[SignalPart]:
    """The signals that give an estimate, the weightiest first. None if there is only the judge."""
    parts = [part for part in target.signals if part.alone] if len(target.signals) > 1 else []
    return sorted(parts, key=lambda part: -part.weight)


def silent_text(target: TargetReport) -> str:
    blank = [part.name for part in target.signals if part.value is None]
    useless = [part.name for part in target.signals if part.value is not None and not part.alone]
    return _listing({"Blank": blank, "No weight earned on held-out families": useless})


def parts_text(target: TargetReport) -> Iterator[str]:
    rows = [
        [
            part.name,
            f"{part.value:.4g}",
            f"{part.alone.score:.0f}",
            bounds_text(part.alone),
            f"{part.weight:.0%}",
            f"{max(0.0, part.narrowing):.1f}",
        ]
        for part in speaking(target)
        if part.alone
    ]
    if rows:
        header = [f"signals of {target.model}", "value", "alone", "95% interval", "weight"]
        lines = [table([*header, "narrows it by"], rows), printable(silent_text(target))]
        yield "\n".join(filter(None, lines))


def earned_text(report: CalibrationReport) -> Iterator[str]:
    if len(report.signals) > 1:
        earned, useless = (
            [one.name for one in report.signals if one.earned == wanted] for wanted in (True, False)
        )
        yield _listing({"Signals that earned a weight": earned, "Signals that did not": useless})


def worth_rows(signals: Sequence[SignalAgreement]) -> list[list[str]]:
    """Under WORTH_HEADER. None if there is only the judge."""
    return [_worth(one) for one in signals] if len(signals) > 1 else []


WORTH_HEADER = [
    "signal",
    "models",
    "Spearman alone",
    "coverage",
    "half-width",
    "error alone",
    "with all",
    "without it",
    "weight",
]


def _worth(one: SignalAgreement) -> list[str]:
    if not one.alone:
        return [one.name, "0", *"------", "0%"]
    figures = [
        (one.alone.spearman, ".3f"),
        (one.alone.coverage, ".0%"),
        (one.alone.half_width, ".1f"),
        (one.alone.mae, ".1f"),
        (one.combined_mae, ".1f"),
        (one.without_mae, ".1f"),
        (one.weight, ".0%"),
    ]
    cells = ("-" if value is None else format(value, form) for value, form in figures)
    return [one.name, str(one.models), *cells]


def _listing(groups: dict[str, list[str]]) -> str:
    return " ".join(f"{label}: {', '.join(names)}." for label, names in groups.items() if names)
