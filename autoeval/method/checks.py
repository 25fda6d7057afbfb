"""What a reader of a target's score should know: doubts, which make it untrusted, and findings."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import polars as pl

from autoeval.boards.families import dominant_family
from autoeval.checks.answers import FEWEST_CHECKED, Checked, check_answers
from autoeval.checks.faults import KINDS
from autoeval.data.battles import has_text
from autoeval.judges.base import warnings_about
from autoeval.method.calibrate import Reference
from autoeval.method.losses import IS_KNOWN, IS_OWN_FAILURE
from autoeval.method.sample import Coverage, id_faults
from autoeval.method.score import Placement
from autoeval.models.responder import OWN_TEMPERATURE
from autoeval.rating.signal_table import Row
from autoeval.targets.target import Target
from data_schemas.doubts import Doubt

_ENOUGH_RELATIVES = 3
_LARGE_PART = 0.5


class Finding(NamedTuple):
    kind: Literal[
        "lost_answers", "unmatched", "unpaired_ids", "truncated", "sampling", "judging", "unchecked"
    ]
    message: str


def check(name: str, votes: pl.DataFrame, reference: Reference, placement: Placement) -> Checked:
    """Whether the calibration speaks for this target, whose judged battles are `votes`."""
    # A judge that marks a fault down excuses some of it, unless other signals outweigh the judges.
    outweighed = sum(p.weight if p.kind != "judge" else -p.weight for p in placement.parts) > 0
    controls = [one for one in reference.report.controls or () if one.falls_for or not outweighed]
    checked = check_answers(votes, controls)
    doubts = [
        *checked.doubts,
        *calibration_doubts(name, reference, placement.signals),
        *_disagreement(placement),
    ]
    if has_text(votes) and (prompts := votes["prompt_key"].n_unique()) < FEWEST_CHECKED:
        message = (
            f"Its answers cannot be checked: it takes {FEWEST_CHECKED} prompts, and it has "
            f"{prompts}. Have it answer more of them, or raise --samples."
        )
        doubts.append(Doubt(kind="few_prompts", message=message))
    return checked._replace(doubts=doubts)


def calibration_doubts(name: str, reference: Reference, row: Row = ()) -> Iterator[Doubt]:
    report, own = reference.report, reference.families.of(name)
    labels = list(report.families.values())
    if (dominant := dominant_family(labels)) and labels.count(own) < _ENOUGH_RELATIVES:
        yield Doubt(
            kind="few_families",
            message=(
                f"{labels.count(dominant)} of the {len(labels)} incumbents are of one family, "
                f"{dominant}, and it is of another, {own}. A judge errs alike about relatives, so "
                "they do not show how far it errs about this model. Add incumbents of other "
                "makers, or correct the families with --families."
            ),
        )
    if reference.tested and not report.skilled:
        yield Doubt(
            kind="no_skill",
            message=(
                f"The judge places {len(report.incumbents)} held-out incumbents no better than "
                "their mean does, so it could not see that this model is far from them. Use "
                "another judge, or train it on more votes."
            ),
        )
    elif reference.tested and reference.calibrator and not reference.calibrator.skilled_with(row):
        yield Doubt(
            kind="no_skill",
            message=(
                "The signals that it has place held-out incumbents no better than their mean "
                "does, and those that do better are blank for it. Fill in its row of --signals."
            ),
        )


def _disagreement(placement: Placement) -> Iterator[Doubt]:
    calibrator = placement.calibrator
    if not (calibrator and (odd := calibrator.contradiction(placement.signals))):
        return
    higher, lower = (placement.parts[at] for at in (odd.higher, odd.lower))
    assert higher.alone
    assert lower.alone
    yield Doubt(
        kind="signals_disagree",
        message=(
            f"Its signals disagree more than any incumbent's did: {higher.name} alone puts it "
            f"{higher.alone.score - lower.alone.score:.0f} points above where {lower.name} does. "
            "It may be tuned to a benchmark or to a judge, or its answers and its row of signals "
            "may be of different models. The interval was widened to hold both. Check those two."
        ),
    )


def findings(
    target: Target, answers: pl.DataFrame, votes: pl.DataFrame, coverage: Coverage, checked: Checked
) -> Iterator[Finding]:
    name, battles = target.name, answers.height
    effects = {
        "They count as losses.": IS_OWN_FAILURE,
        "The interval is wider for them.": ~IS_KNOWN,
    }
    for effect, rows in effects.items():
        if (lost := answers.filter(rows)).height:
            counts = lost["status"].value_counts().sort("status").iter_rows()
            causes = ", ".join(f"{status}: {count}" for status, count in counts)
            yield Finding(
                "lost_answers",
                f"{name} has no answer in {lost.height} of {battles} battles ({causes}). {effect}",
            )
    if coverage.skipped > _LARGE_PART:
        yield Finding(
            "lost_answers",
            f"{name} answered only a small part of the prompts, and is calibrated on all of them. "
            "Its interval is wider for that, but not by enough if they are of one kind; then name "
            "their --domain. Answers to the prompts of --export-prompts need no such allowance.",
        )
    elif coverage.skipped:
        yield Finding(
            "lost_answers",
            f"The file of {name} has no answer for {coverage.skipped:.1%} of the battles drawn. "
            "Others took their place, and the interval is wider for them.",
        )
    if coverage.unmatched:
        yield Finding(
            "unmatched",
            f"{coverage.unmatched:,} of {name}'s recorded answers match no prompt, and were not "
            "used. Unless their prompts are outside this domain or pack, check their text.",
        )
    for fault in id_faults(target, set(answers["context_key"])):
        yield Finding("unpaired_ids", fault)
    if truncated := answers.filter("truncated", status="ok").height:
        yield Finding(
            "truncated",
            f"{truncated} of {name}'s {battles} answers reached the token limit and were judged "
            "unfinished, which lowers its score, or may be reasoning that shows no marker. Raise "
            "--max-tokens to let them end.",
        )
    if answers["own_temperature"].any():
        yield Finding("sampling", OWN_TEMPERATURE.format(name))
    for warning in warnings_about(votes, f"{name}'s"):
        yield Finding("judging", warning)
    if checked.suspected:
        yield Finding(
            "unchecked",
            f"{name} answered too few prompts to tell whether these faults are chance: "
            f"{', '.join(KINDS[fault].label for fault in checked.suspected)}. Raise --samples.",
        )
