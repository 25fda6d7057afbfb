"""Reports of `leaderboard`, `rank`, `pack` and `nightly`."""

from collections.abc import Iterator, Sequence

from autoeval.runtime.progress import printable
from data_schemas.board import BoardRow, Leaderboard, LinkReport
from data_schemas.nightly import DomainBoard, Nightly
from data_schemas.pack import PackManifest
from data_schemas.placement import (
    CalibrationReport,
    PromptExport,
    Ranking,
    Shortlist,
    TargetReport,
    TargetRow,
)
from pipelines.reports.tables import any_used, bounds_text, ranks_text, table

SOURCES = {"human": "human", "autoeval": "AutoEval", "mixed": "mixed"}


def leaderboard_text(board: Leaderboard) -> Iterator[str]:
    yield board_text(board.models)
    if effects := [f"{name} {value:+.3f}" for name, value in board.style_coefficients.items()]:
        yield f"Style, in logits per standard deviation: {', '.join(effects)}."
    if board.link:
        yield link_text(board.link)


def ranking_text(ranking: Ranking) -> Iterator[str]:
    yield board_text(ranking.models)
    if ranking.link:
        yield link_text(ranking.link)
    rows = {row.model: row for row in ranking.models if isinstance(row, TargetRow)}
    for target in ranking.targets:
        yield "\n  ".join(map(printable, target_text(target, rows[target.model])))
    if ranking.shortlist:
        yield from _shortlist(ranking.shortlist)
    yield from any_used(ranking.usage)


def pack_text(pack: PackManifest) -> Iterator[str]:
    yield (
        f"Packed {pack.battles:,} battles on {pack.prompts:,} prompts, the board of "
        f"{len(pack.board.models)} models, and the judge {printable(pack.judge.name)}.\n"
        + _calibration(pack.calibration)
    )
    yield from any_used(pack.usage)


def board_text(models: Sequence[BoardRow]) -> str:
    header = ["rank", "could be", "model", "score", "95% interval", "votes", "source", ""]
    rows = [
        [
            row.rank,
            ranks_text(row),
            row.model,
            f"{row.score:.1f}",
            bounds_text(row),
            f"{row.votes:,}",
            SOURCES[row.source],
            row.note or "",
        ]
        for row in models
    ]
    return table(header, rows, left=(2, 6, 7))


def _calibration(line: CalibrationReport) -> str:
    if line.correlation is None:
        return "The judge is not calibrated."
    return (
        f"Over {len(line.incumbents)} incumbents, the judge's scores and the human ones correlate "
        f"at {line.correlation:.2f}."
    )


def target_text(target: TargetReport, row: TargetRow) -> Iterator[str]:
    yield f"{row.model} scores {row.score:.0f} (95% interval {bounds_text(row)})."
    human = f", and it has {row.human_votes:,} human votes" if row.human_votes else ""
    yield (
        f"The judge gave it {target.win_rate:.0%} of {row.soft_votes:,} soft votes on "
        f"{target.prompts:,} prompts{human}."
    )
    yield _calibration(target.calibration)
    if row.sampling_share is not None:
        yield f"Sampling makes {row.sampling_share:.0%} of the variance, and the judge the rest."
    yield (
        f"The published recipe gives {row.arena.score:.0f} ({bounds_text(row.arena)}), which "
        "counts sampling noise only."
    )
    if near := [
        f"{other.model} {other.score:.0f} (rank {other.rank})" for other in target.neighbours
    ]:
        yield f"Its neighbours on the published board: {', '.join(near)}."


def link_text(link: LinkReport) -> str:
    category = f" ({link.category})" if link.category else ""
    lines = [
        f"Scores are on the scale of {link.board}{category}. Linking alone is uncertain by "
        f"{link.half_width:.0f} points, which the intervals include.",
        f"Shared models ({len(link.shared)}): {', '.join(link.shared)}.",
    ]
    if link.held_out_error is not None:
        lines.append(
            f"Each linked through the others is off by {link.held_out_error:.1f} on average, and "
            f"{link.held_out_coverage:.0%} of those intervals hold."
        )
    left_out = {"Not on that board": link.unmatched, "Too few votes to link": link.too_uncertain}
    lines += [
        f"{why} ({len(names)}): {', '.join(names)}." for why, names in left_out.items() if names
    ]
    return "\n  ".join(map(printable, lines))


def _shortlist(shortlist: Shortlist) -> Iterator[str]:
    yield table(
        ["candidate", "P(best)", f"P(top {shortlist.top_k})"],
        [[one.model, f"{one.p_best:.0%}", f"{one.p_top_k:.0%}"] for one in shortlist.candidates],
    )
    rows = [
        [
            gap.better,
            gap.worse,
            f"{gap.gap:.0f}",
            f"{gap.low:.0f} to {gap.high:.0f}",
            "-" if gap.sampling_share is None else f"{gap.sampling_share:.0%}",
            "resolved" if gap.resolved else "the judge cannot tell",
        ]
        for gap in shortlist.gaps
    ]
    yield table(["ahead", "of", "by", "95% interval", "sampling", ""], rows, left=(0, 1, 5))


def export_text(export: PromptExport) -> Iterator[str]:
    yield (
        f"Wrote {export.prompts:,} prompts to {printable(export.file)}. Return prompt_id and "
        "response, or a folder of images named by prompt_id, and rank that as --target file:PATH, "
        "with the same settings."
    )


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
