"""Results as plain text for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len

from autoeval.progress import printable
from data_schemas.backtest import Agreement, Backtest
from data_schemas.board import BoardRow, Interval, Leaderboard
from data_schemas.placement import Ranking, TargetRow
from data_schemas.rewards import Rewards
from data_schemas.training import ModelCard

Result = Leaderboard | Ranking | Backtest | ModelCard | Rewards

_SOURCES = {"human": "human", "autoeval": "AutoEval", "mixed": "mixed"}
_OUTCOMES = {"win": "a side wins", "tie": "tie", "both_bad": "both bad"}
_FIGURES = {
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


def report(result: Result) -> str:
    match result:
        case Leaderboard():
            sections = _leaderboard(result)
        case Ranking():
            sections = _ranking(result)
        case Backtest():
            sections = _backtest(result)
        case ModelCard():
            sections = _card(result)
        case Rewards():
            sections = _rewards(result)
    return "\n\n".join(sections)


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


def _bounds(interval: Interval | BoardRow) -> str:
    low, high = (
        "open" if bound is None else f"{bound:.0f}" for bound in (interval.low, interval.high)
    )
    return f"{low} to {high}"


def _board(models: Sequence[BoardRow]) -> str:
    header = ["rank", "could be", "model", "score", "95% interval", "votes", "source", ""]
    rows = [
        [
            row.rank,
            f"{row.best_rank}-{row.worst_rank}" if row.best_rank < row.worst_rank else row.rank,
            row.model,
            f"{row.score:.1f}",
            _bounds(row),
            f"{row.votes:,}",
            _SOURCES[row.source],
            row.note or "",
        ]
        for row in models
    ]
    return table(header, rows, left=(2, 6, 7))


def _leaderboard(board: Leaderboard) -> Iterator[str]:
    yield _board(board.models)
    if effects := [f"{name} {value:+.3f}" for name, value in board.style_coefficients.items()]:
        yield f"Style, in logits per standard deviation: {', '.join(effects)}."


def _ranking(ranking: Ranking) -> Iterator[str]:
    yield _board(ranking.models)
    rows = {row.model: row for row in ranking.models if isinstance(row, TargetRow)}
    for target in ranking.targets:
        row, line = rows[target.model], target.calibration
        human = f", and it has {row.human_votes:,} human votes" if row.human_votes else ""
        calibrated = "The judge is not calibrated."
        if line.correlation is not None:
            calibrated = (
                f"Over {len(line.incumbents)} incumbents, the judge's scores and the human ones "
                f"correlate at {line.correlation:.2f}."
            )
        yield (
            f"{printable(row.model)} scores {row.score:.0f} (95% interval {_bounds(row)}).\n"
            f"  The judge gave it {target.win_rate:.0%} of {row.soft_votes:,} soft votes on "
            f"{target.prompts:,} prompts{human}.\n  {calibrated}\n"
            f"  The published recipe gives {row.arena.score:.0f} ({_bounds(row.arena)}), which "
            "counts sampling noise only."
        )


def _figure(agreement: Agreement, name: str, form: str) -> str:
    value = getattr(agreement, name)
    if value is None:
        return "-"
    bounds = agreement.uncertainty.get(name)
    return f"{value:{form}}" + (f" ({bounds[0]:{form}} to {bounds[1]:{form}})" if bounds else "")


def _backtest(result: Backtest) -> Iterator[str]:
    rows = [
        [
            model.model,
            f"{model.live.score:.0f}",
            f"{model.score:.0f}",
            _bounds(model),
            "yes" if (model.low or 0) <= model.live.score <= (model.high or 0) else "NO",
            f"{model.arena.score:.0f}",
            f"{model.soft_votes:,}",
        ]
        for model in result.models
    ]
    yield table(["model", "live", "estimate", "95% interval", "holds", "recipe", "judged"], rows)
    estimates = {
        "calibrated": result.calibrated,
        "recipe": result.arena,
        "no judge": result.no_judge,
        "length judge": result.length,
        f"with {result.settings.human_votes} human votes": result.fused,
    }
    shown = {label: agreement for label, agreement in estimates.items() if agreement}
    figures = [
        [label, *(_figure(agreement, name, form) for agreement in shown.values())]
        for name, (label, form) in _FIGURES.items()
    ]
    replay = ", replaying recorded answers" if result.replay else ""
    yield f"{len(rows)} models; {result.form}{replay}. In brackets: 95% bounds."
    yield table(["", *shown], figures, left=range(len(shown) + 1))
    if result.fused:
        yield f"Those human votes alone have an error of {result.fused.human_only_mae:.1f}."


def _card(card: ModelCard) -> Iterator[str]:
    models = f" of {len(card.models)} models" if card.models else ""
    yield f"Trained {printable(card.backbone)} on {card.training_battles:,} battles{models}."
    if (held_out := card.held_out) is None:
        return
    margin = "" if held_out.accuracy_margin is None else f" ± {held_out.accuracy_margin:.1%}"
    yield table(
        [
            f"{held_out.decisive_votes:,} decisive held-out votes",
            "accuracy",
            "log loss",
            "calibration error",
            "four-way log loss",
        ],
        [
            [
                label,
                f"{figures.accuracy:.1%}{note}",
                f"{figures.log_loss:.3f}",
                f"{figures.calibration_error:.3f}",
                f"{figures.four_way_log_loss:.3f}",
            ]
            for label, figures, note in (
                ("reward model", held_out.model, margin),
                ("the longer answer wins", held_out.length, ""),
            )
        ],
        left=(0, 1),
    )
    if held_out.equal_rewards:
        yield f"In {held_out.equal_rewards:,} of them both rewards were equal: half right each."
    yield table(
        ["outcome", "predicted", "observed", "cases"],
        [
            [
                _OUTCOMES[row.outcome],
                f"{row.predicted:.0%}",
                f"{row.observed:.0%}",
                f"{row.cases:,}",
            ]
            for row in held_out.reliability
        ],
    )
    for name, slices in held_out.slices.items():
        yield table(
            [name, "votes", "accuracy", "longer wins"],
            [
                [
                    part.label,
                    f"{part.votes:,}",
                    f"{part.accuracy:.1%}",
                    f"{part.length_accuracy:.1%}",
                ]
                for part in slices
            ],
        )


def _rewards(result: Rewards) -> Iterator[str]:
    rows = [
        [number, row.model or "", "-" if row.reward is None else f"{row.reward:.4f}"]
        for number, row in enumerate(result.rewards, start=1)
    ]
    yield table(["row", "model", "reward"], rows, left=(1,))
