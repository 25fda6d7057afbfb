"""The result of `compare` in words: for a terminal, and for a pull request."""

from collections.abc import Iterator

from autoeval.runtime.progress import printable
from data_schemas.comparison import Change, Comparison, Comparisons, Slice, WinRate
from pipelines.reports.markdown import code, listing, markdown_table
from pipelines.reports.tables import LABELS, any_used, counted, limits_text, table
from pipelines.reports.verdict import Quote

_RELATIONS = {
    "better": "is better than",
    "worse": "is worse than",
    "same": "is the same as",
    "unclear": "cannot be told from",
}
_COUNTS = {
    "length": "words and marks",
    "headers": "headers",
    "bold": "bold spans",
    "lists": "list items",
}
_SHARES = {"blank": "blank", "failed": "failed", "refused": "refusals", "cut_off": "cut off"}
_MOST_ROWS, _MOST_NOTES, _MOST_SLICES = 25, 5, 3
_NOTABLE_COUNT, _NOTABLE_SHARE = 0.2, 0.02  # changes, of a count's size and of the prompts

SUMMARY_HEADER = ["target", "verdict", "gap", "95% interval", "win rate"]
CHANGES_HEADER = ["in an answer", "baseline", "target"]
SLICES_HEADER = ["prompts", "how many", "win rate", "judge's gap", "95% interval"]


def signed(points: float) -> str:
    return f"{round(points):+,}" if round(points) else "0"


def range_text(one: Comparison | Slice) -> str:
    low, high = (None if bound is None else signed(bound) for bound in (one.low, one.high))
    return limits_text(low, high)


def rate_text(rate: WinRate) -> str:
    return f"{rate.value:.0%} ({rate.low:.0%} to {rate.high:.0%})"


def has_gap(one: Comparison) -> bool:
    return one.low is not None or one.high is not None


def has_rate(one: Comparison) -> bool:
    return one.win_rate.high - one.win_rate.low < 1


def gap_text(one: Comparison) -> str:
    return signed(one.gap) if has_gap(one) else "-"


def headline(one: Comparison, quote: Quote = printable) -> str:
    relation = _RELATIONS[one.verdict]
    if one.verdict == "unclear" and (one.doubts or one.baseline_doubts):
        relation = "gets no verdict against"
    gap = f"is {signed(one.gap)} points (95% interval {range_text(one)})"
    gap = gap if has_gap(one) else "cannot be measured"
    names = f"{quote(one.model)} {relation} {quote(one.baseline)}"
    return f"{one.verdict.upper()}: {names}. The gap {gap}."


def opening(result: Comparisons, quote: Quote = printable) -> str:
    """The decision, in a line."""
    first, *others = result.comparisons
    if not others:
        return headline(first, quote)
    verdicts = [one.verdict for one in result.comparisons]
    counts = [f"{verdicts.count(word)} {word}" for word in _RELATIONS if word in verdicts]
    return f"Of {len(verdicts)} targets against {quote(first.baseline)}: {', '.join(counts)}."


def notes(result: Comparisons, quote: Quote = printable) -> Iterator[str]:
    if rule := result.settings.fail_on:
        yield f"The gate, --fail-on {rule}, {'FAILS' if result.failed else 'passes'}."
    if result.domain:
        yield f"The domain is {quote(result.domain)}."
    if len(result.comparisons) > 1:
        yield f"To allow for that many, each verdict takes a {result.confidence:.2%} interval."


def explanation(one: Comparison) -> Iterator[str]:
    """Sentences with no user's text in them."""
    yield one.reason
    for who, doubts in (("It", one.doubts), ("The baseline", one.baseline_doubts)):
        if doubts:
            yield f"{who} is UNTRUSTED: {', '.join(LABELS[doubt.kind] for doubt in doubts)}."
    if has_rate(one) and one.win_rate.low < one.win_rate.high:
        prompts = counted(one.prompts, "prompt")
        yield f"By the judge alone, its win rate on {prompts} is {rate_text(one.win_rate)}."
    if one.similarity is not None:
        share = f"{one.changed:.0%}" if one.changed >= 0.01 else "Under 1%"
        yield f"{share} of the answers differ, with a similarity of {one.similarity:.2f}."


def summary_rows(result: Comparisons) -> Iterator[list[str]]:
    for one in result.comparisons:
        verdict = one.verdict + ", untrusted" * (not one.trusted)
        rate = rate_text(one.win_rate) if has_rate(one) else "-"
        yield [one.model, verdict, gap_text(one), range_text(one), rate]


def change_rows(one: Comparison) -> Iterator[list[str]]:
    return map(_change_cells, one.changes)


def slice_rows(one: Comparison) -> Iterator[list[str]]:
    for part in one.slices:
        cells = f"{part.prompts:,}", f"{part.win_rate.value:.0%}", signed(part.gap)
        yield [f"{part.by}: {part.name}", *cells, range_text(part)]


def has_details(one: Comparison) -> bool:
    return bool(one.changed) or any(change.baseline != change.target for change in one.changes)


def comparisons_text(result: Comparisons) -> Iterator[str]:
    if len(result.comparisons) == 1:
        (one,) = result.comparisons
        yield "\n  ".join([headline(one), *explanation(one), *notes(result)])
        if has_details(one):
            yield table(CHANGES_HEADER, change_rows(one))
        if has_details(one) and one.slices:
            yield table(SLICES_HEADER, slice_rows(one))
    else:
        yield "\n  ".join([opening(result), *notes(result)])
        yield table(SUMMARY_HEADER, summary_rows(result), left=(0, 1))
        for one in result.comparisons:
            yield "\n  ".join([headline(one), *explanation(one), *_highlights(one, printable)])
    yield from any_used(result.usage)


def comparisons_markdown(result: Comparisons) -> str:
    first, *others = result.comparisons
    blocks = ["### AutoEval", f"**{opening(result, code)}**", " ".join(notes(result, code))]
    if others:
        worst_first = sorted(result.comparisons, key=lambda one: one.verdict != "worse")
        shown = {one.model for one in worst_first[:_MOST_ROWS]}
        rows = [[code(name), *cells] for name, *cells in summary_rows(result) if name in shown]
        reasons = [f"{code(one.model)}: {one.reason}" for one in worst_first]
        blocks += [markdown_table(SUMMARY_HEADER, rows, (0, 1)), listing(reasons, _MOST_NOTES)]
    else:
        blocks.append(listing([*explanation(first), *_highlights(first, code)], _MOST_ROWS))
    if result.warnings:
        blocks += ["Warnings:", listing([code(text) for text in result.warnings], _MOST_NOTES)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _highlights(one: Comparison, quote: Quote) -> Iterator[str]:
    """The changes and the slices that stand out."""
    if changes := [_change_cells(change) for change in one.changes if _is_notable(change)]:
        yield f"Changes: {'; '.join(f'{what} from {old} to {new}' for what, old, new in changes)}."
    by_rate = sorted(one.slices, key=lambda part: part.win_rate.value)
    lower = [part for part in by_rate if part.win_rate.high < one.win_rate.value]
    higher = [part for part in by_rate[::-1] if part.win_rate.low > one.win_rate.value]
    for title, parts in (("lower", lower[:_MOST_SLICES]), ("higher", higher[:_MOST_SLICES])):
        if named := [f"{quote(part.name)} ({part.win_rate.value:.0%})" for part in parts]:
            yield f"Its win rate is {title} on these prompts: {', '.join(named)}."


def _is_notable(change: Change) -> bool:
    size = max(1.0, change.baseline) * _NOTABLE_COUNT if change.of in _COUNTS else _NOTABLE_SHARE
    return abs(change.target - change.baseline) >= size


def _change_cells(change: Change) -> list[str]:
    form = ".1%" if change.of in _SHARES else ",.0f" if change.of == "length" else ".1f"
    values = (format(value, form) for value in (change.baseline, change.target))
    return [(_COUNTS | _SHARES)[change.of], *values]
