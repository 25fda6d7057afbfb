"""The method: sample, generate, vote, score. Then a check that the score can be trusted."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from autoeval.checks.answers import Checked
from autoeval.method.calibrate import Reference
from autoeval.method.checks import Finding, check, findings
from autoeval.method.generate import generate
from autoeval.method.losses import Losses
from autoeval.method.pack import Pack
from autoeval.method.run import Limits, Run
from autoeval.method.sample import coverage_of, sample
from autoeval.method.score import Placement, score
from autoeval.method.signals import further_signals
from autoeval.method.vote import vote
from autoeval.targets.target import Target
from data_schemas.doubts import Doubt
from data_schemas.nightly import Correction


@dataclass(frozen=True)
class RankedTarget:
    target: Target
    pack: Pack
    reference: Reference
    placement: Placement
    answers: pl.DataFrame  # every sampled battle, with the target's response and its status
    votes: pl.DataFrame  # those that it answered; `vote` is null where the judge gave none
    losses: Losses
    checked: Checked
    findings: list[Finding]

    @property
    def doubts(self) -> list[Doubt]:
        """A score from human votes alone owes nothing to these answers or to the judge."""
        return [] if self.placement.source == "human" else self.checked.doubts


def rank_target(
    target: Target, pack: Pack, limits: Limits, run: Run, *, correction: Correction | None = None
) -> RankedTarget | None:
    """Places one target on the pack's human board. No other target has any part in it.

    A dry run stops before the score, and gives None.
    """
    reference = pack.reference_for(target.name)  # the incumbents, and the calibrator
    early_votes = pack.early_votes(target.name, reference)
    asked = target.suited_to(pack.battles)

    battles = sample(pack.battles, [asked], limits)
    coverage = coverage_of(asked, pack.battles, battles, pack.prompts)
    for answers in generate(asked, battles, limits, run):  # one round, unless stop_early
        voting = partial(vote, answers, rating=reference.incumbents.rating, run=run, limits=limits)
        votes = voting(pack.judge, reference.judge_scores)
        further = further_signals(target.name, votes, reference, voting)
        if run.dry_run:
            return None
        losses = Losses.among(answers, votes, coverage.skipped)
        placement = score(
            votes,
            losses,
            early_votes,
            reference,
            pack.board,
            further=further,
            correction=correction,
        )
        checked = check(target.name, votes, reference, placement)
        if checked.faults or (placement.precise_enough and not checked.suspected):
            break

    found = list(findings(target, answers, votes, coverage, checked))
    return RankedTarget(target, pack, reference, placement, answers, votes, losses, checked, found)
