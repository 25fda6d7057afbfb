"""From placed targets to the rows, reports and warnings of a ranking."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from autoeval.boards.board import ranked
from autoeval.boards.published import Link
from autoeval.checks.answers import Checked
from autoeval.data.battles import exchange_texts
from autoeval.data.conversations import from_series
from autoeval.data.images import data_url, image_path, images_in, with_images
from autoeval.data.readers.names import plain_name
from autoeval.data.readers.returned import ID_PREFIX
from autoeval.judges.base import Judge
from autoeval.method.gaps import gap_between, has_gaps, shortlist
from autoeval.method.likeness import likeness_of, sketched, variogram_of
from autoeval.method.losses import IS_OWN_FAILURE
from autoeval.method.score import checked_estimates
from autoeval.rank import RankedTarget
from autoeval.targets.target import wants_images
from data_schemas.board import BoardRow, Leaderboard
from data_schemas.messages import Conversation, Message, Part
from data_schemas.placement import CheckedEstimate, Shortlist, ShownBattle, TargetReport, TargetRow
from data_schemas.signals import SignalPart
from pipelines.run.pack_sources import DomainPacks

_BATTLES_SHOWN = 3
_THUMBNAIL = 512  # pixels


def board_rows(
    human: Leaderboard, results: list[RankedTarget], link: Link | None
) -> list[BoardRow]:
    rows = {row.model: row for row in (*human.models, *(_row(result, link) for result in results))}
    return ranked([link.row(row) if link else row for row in rows.values()])


def _row(result: RankedTarget, link: Link | None) -> TargetRow:
    placement, soft_votes = result.placement, result.votes["vote"].count()
    by_judge = placement.source == "autoeval"
    return TargetRow(
        **placement.headline.model_dump(),
        model=result.target.name,
        votes=soft_votes if by_judge else placement.human_votes,
        source=placement.source,
        note=None if placement.informed else "The judge had no say: this is the incumbents' mean.",
        trusted=not result.doubts,
        doubts=result.doubts,
        informed=placement.informed,
        published=(result.pack.published or {}).get(result.target.name),
        arena=link.scale.rescaled(placement.arena) if link else placement.arena,
        soft_votes=soft_votes,
        human_votes=placement.human_votes,
        sampling_share=placement.estimate.sampling_share if by_judge else None,
    )


def target_report(result: RankedTarget, link: Link | None, no_text: bool) -> TargetReport:
    answers, votes, placement = result.answers, result.votes, result.placement
    reference, score = result.reference, placement.headline.score
    checked = checked_estimates(reference, result.pack.board)
    judge_scores = reference.judge_scores if reference.calibrator else None
    by_vote = votes.drop_nulls("vote").sort("vote", "battle")
    by_vote = by_vote.unique("context_key", keep="first", maintain_order=True)
    shown = 0 if no_text else min(_BATTLES_SHOWN, by_vote.height // 2)
    examples = [one.removeprefix(ID_PREFIX) for doubt in result.doubts for one in doubt.examples]
    doubted = by_vote.filter(pl.col("context_key").is_in([] if no_text else examples))
    unchecked = ["controls"] * (not reference.report.controls) + result.checked.unchecked
    show = partial(shown_battles, judge=result.pack.judge, checked=result.checked)
    return TargetReport(
        model=result.target.name,
        settings=result.target.settings,
        identity=result.target.identity,
        judge=result.pack.judge.identity,
        battles=answers.height,
        prompts=answers["prompt_key"].n_unique(),
        statuses=dict(answers["status"].value_counts().sort("status").iter_rows()),
        truncated=int(votes["truncated"].sum()),
        cut_by_judge=votes.filter(pl.any_horizontal(False, pl.col("^cut_[ab]$"))).height,
        win_rate=float(votes["vote"].sum()) / (votes["vote"].count() + result.losses.failed.height),
        calibration=reference.report,
        extrapolated=placement.extrapolated,
        link_extrapolated=bool(link and link.scale.extrapolates(score)),
        seen_in_training=result.pack.trained_on(result.target.name),
        neighbours=link.neighbours(link.scale.predict(score).centre) if link else [],
        incumbents=[_linked(one, link) for one in checked] if link else checked,
        reliability=judge_scores.reliability if judge_scores else None,
        best_battles=show(by_vote.reverse().head(shown)),
        worst_battles=show(by_vote.head(shown)),
        doubted_battles=show(doubted),
        family=placement.family,
        unchecked=unchecked,
        signals=[_linked_part(part, link) for part in placement.parts] if link else placement.parts,
        other_judges=[judge.identity for judge in result.pack.judges[1:]],
    )


def _linked(one: CheckedEstimate, link: Link) -> CheckedEstimate:
    both = {name: link.scale.rescaled(getattr(one, name)) for name in ("estimate", "live")}
    return one.model_copy(update=both)


def _linked_part(part: SignalPart, link: Link) -> SignalPart:
    changes = {
        "alone": part.alone and link.scale.rescaled(part.alone),
        "without": link.scale.rescaled(part.without),
        "narrowing": link.report.slope * part.narrowing,
    }
    return part.model_copy(update=changes)


def shown_battles(votes: pl.DataFrame, judge: Judge, checked: Checked) -> list[ShownBattle]:
    faults = map(checked.faults.get, votes["context_key"])

    def illustrated(turns: Conversation) -> Conversation:
        response = Message("assistant", (*judge.pictures(turns), *turns[-1].content))
        return with_images(
            (*turns[:-1], response), lambda p: Part("image", data_url(p, _THUMBNAIL))
        )

    sides = (map(illustrated, from_series(votes[f"conversation_{seat}"])) for seat in "ab")
    return [
        ShownBattle(
            opponent=opponent, vote=vote, target_side=ours, opponent_side=theirs, fault=fault
        )
        for opponent, vote, fault, ours, theirs in zip(
            votes["model_b"], votes["vote"], faults, *sides, strict=True
        )
    ]


def votes_table(answers: pl.DataFrame, votes: pl.DataFrame, checked: Checked) -> pl.DataFrame:
    """Every sampled battle, with the target as model A and `vote` as P(A wins)."""
    verdicts = votes.select("battle", pl.col("^(vote|reward_[ab])$")).unique("battle")
    table = answers.join(verdicts, on="battle", how="left", maintain_order="left")
    table = table.with_columns(vote=pl.col("vote").fill_null(pl.when(IS_OWN_FAILURE).then(0.0)))
    faults = pl.Series(map(checked.faults.get, table["context_key"]), dtype=pl.String)
    side_a, side_b = (exchange_texts(table[f"conversation_{seat}"]) for seat in "ab")
    return table.select(
        "model_a",
        "model_b",
        (ID_PREFIX + pl.col("context_key")).alias("prompt_id"),
        side_b["prompt"],
        side_a["response"].alias("response_a"),
        side_b["response"].alias("response_b"),
        *(_image_paths(table, seat) for seat in "ab" if wants_images(table)),
        pl.col("^(reward_[ab]|vote)$"),
        pl.col("status", "truncated", "reasoning", "error"),
        fault=faults,
        context=pl.col("conversation_b").list.slice(0, pl.col("conversation_b").list.len() - 1),
    )


def _image_paths(table: pl.DataFrame, seat: str) -> pl.Series:
    drawn = (images_in(turns[-1:]) for turns in from_series(table[f"conversation_{seat}"]))
    paths = [str(image_path(images[0])) if images else None for images in drawn]
    return pl.Series(f"image_{seat}", paths, pl.String)


def target_warnings(
    result: RankedTarget, trained_on: frozenset[str], link: Link | None
) -> Iterator[str]:
    name = result.target.name
    standing = "is untrusted" if result.doubts else "is scored by human votes alone, but"
    yield from (f"{name} {standing}: {doubt.message}" for doubt in result.checked.doubts)
    yield from (caution for judge in result.pack.judges for caution in judge.cautions)
    yield from result.reference.warnings
    yield from result.placement.warnings
    if link and link.scale.extrapolates(result.placement.headline.score):
        yield f"{name} is outside the range of the shared models, so its link is an extrapolation."
    if result.pack.trained_on(name):
        yield (
            f"{name} was in the judge's training data, so the judge may know its voice and the "
            "estimate is not that of a new model. Its human votes are not combined with it."
        )
    elif name in trained_on:
        yield f"{name} was in the judge's training data, so the judge was refitted without it."
    yield from (finding.message for finding in result.findings)


def signal_warnings(results: list[RankedTarget], packs: DomainPacks) -> Iterator[str]:
    on_board = [row.model for row in packs.human.models]
    return packs.files.warnings(on_board, [result.target.name for result in results])


def name_clashes(results: list[RankedTarget], human: Leaderboard) -> Iterator[str]:
    for name in (result.target.name for result in results):
        for row in human.models:
            if row.model == name and not human.outcomes:
                yield (
                    f"The board already has a model named {name}. Its published score and its "
                    "recorded answers had no part in the estimate."
                )
            elif row.model == name:
                yield (
                    f"The board already has a model named {name}, so its {row.votes:,} human votes "
                    "are taken for the target's. If that is another model, give this one a --name."
                )
            elif plain_name(row.model) == plain_name(name):
                yield (
                    f"{name} is taken for another model than {row.model}, which is on the board. "
                    "If they are one, give it that --name, so that it is held out."
                )


def shortlist_of(results: list[RankedTarget], link: Link | None, top_k: int) -> Shortlist | None:
    """None unless two trusted targets have a score of their own."""
    candidates = [one for one in results if not one.doubts and has_gaps(one.placement)]
    candidates.sort(key=lambda one: (-round(one.placement.headline.score, 6), one.target.name))
    if len(candidates) < 2:
        return None
    gaps, read = {}, {one.target.name: sketched(one.answers) for one in candidates}
    for at, one in enumerate(candidates[:-1]):
        variogram, own = variogram_of(one.reference), one.placement
        for other in candidates[at + 1 :]:
            likeness = likeness_of(read[one.target.name], read[other.target.name])
            gap = gap_between(
                own, other.placement, likeness, variogram, link.scale if link else None
            )
            gaps[one.target.name, other.target.name] = gap
    return shortlist(gaps, top_k)


def shortlist_warnings(compared: Shortlist | None, results: list[RankedTarget]) -> Iterator[str]:
    if compared is None:
        return
    yield (
        f"The best of {len(compared.candidates)} candidates is flattered: it was picked partly for "
        "luck and for what this judge likes, so expect its live score to be somewhat lower."
    )
    names = {candidate.model for candidate in compared.candidates}
    asked = [set(one.answers["context_key"]) for one in results if one.target.name in names]
    if (shared := len(set.intersection(*asked))) < min(map(len, asked)):
        yield (
            f"The candidates did not all answer the same prompts ({shared} are common to all), so "
            "their gaps are less well paired."
        )
