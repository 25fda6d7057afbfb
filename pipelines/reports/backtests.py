"""The report of `backtest`."""

from collections.abc import Iterator

from data_schemas.backtest import Agreement, Backtest
from pipelines.reports.signals import WORTH_HEADER, WORTH_NOTE, worth_rows
from pipelines.reports.tables import any_used, bounds_text, table, untrusted_text
from pipelines.reports.views import holds

FIGURES = {
    "spearman": ("Spearman", ".3f"),
    "kendall": ("Kendall", ".3f"),
    "mae": ("error", ".1f"),
    "bias": ("bias", "+.1f"),
    "coverage": ("coverage", ".0%"),
    "top_coverage": ("  strongest quarter", ".0%"),
    "half_width": ("half-width", ".1f"),
    "interval_score": ("interval score", ".0f"),
    "inside_live": ("inside live interval", ".0%"),
    "h2h_5": ("order right, gap > 5", ".1%"),
    "h2h_10": ("order right, gap > 10", ".1%"),
    "h2h_15": ("order right, gap > 15", ".1%"),
    "separability": ("separability", ".0%"),
    "brier": ("Brier", ".3f"),
}


def backtest_text(result: Backtest) -> Iterator[str]:
    rows = [
        [
            model.model,
            f"{model.live.score:.0f}",
            f"{model.score:.0f}",
            bounds_text(model),
            "yes" if holds(model, model.live) else "NO",
            f"{model.arena.score:.0f}",
            f"{model.soft_votes:,}",
            untrusted_text(model),
        ]
        for model in result.models
    ]
    yield table(
        ["model", "live", "estimate", "95% interval", "holds", "recipe", "judged", ""],
        rows,
        left=(0, 7),
    )
    estimates = {
        "calibrated": result.calibrated,
        "recipe": result.arena,
        "no judge": result.no_judge,
        "length judge": result.length,
        f"with {result.settings.human_votes} human votes": result.fused,
    }
    shown = {label: agreement for label, agreement in estimates.items() if agreement}
    figures = [
        [label, *(figure_text(agreement, name, form) for agreement in shown.values())]
        for name, (label, form) in FIGURES.items()
    ]
    replay = ", replaying recorded answers" if result.replay else ""
    yield f"{len(rows)} models; {result.form}{replay}. In brackets: 95% bounds."
    yield table(["", *shown], figures, left=range(len(shown) + 1))
    if result.fused:
        yield f"Those human votes alone have an error of {result.fused.human_only_mae:.1f}."
    if worth := worth_rows(result.signals):
        yield f"{table(WORTH_HEADER, worth)}\n{WORTH_NOTE}"
    yield from any_used(result.usage)


def figure_text(agreement: Agreement, name: str, form: str) -> str:
    value = getattr(agreement, name)
    if value is None:
        return "-"
    bounds = agreement.uncertainty.get(name)
    return f"{value:{form}}" + (f" ({bounds[0]:{form}} to {bounds[1]:{form}})" if bounds else "")
