"""The method: sample, generate, vote, score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from autoeval.boards.incumbents import rate_incumbents
from autoeval.data.battles import involves
from autoeval.judges.base import Judge
from autoeval.method.calibrate import Reference, build_reference
from autoeval.method.judge_scores import on_human_scale
from autoeval.method.pack import Pack
from autoeval.method.sample import (
    answer_battles,
    battles_for,
    check_returned,
    contexts_of,
    judge_duels,
    lost_too_many,
    plan_duels,
    refusal,
)
from autoeval.method.score import Placement, place, usable_votes
from autoeval.rating.ratings import Ratings
from autoeval.runtime.spend import Meter
from autoeval.runtime.store import Store
from autoeval.targets import Target, collect_responses
from data_schemas.nightly import Correction
from data_schemas.placement import SamplingSettings

_FIRST_ROUND = 50
_LITTLE_TO_GAIN = 0.1  # of the variance, which is 5% of the width


@dataclass(frozen=True)
class RankedTarget:
    target: Target
    judge: Judge
    placement: Placement
    reference: Reference
    board: Ratings
    answered: pl.DataFrame  # every sampled battle, with the target's response and its status
    judged: pl.DataFrame  # those that it answered; `vote` is null where the judge gave none
    human_votes: int
    chose_its_prompts: bool  # it has recorded answers to few of those that were drawn


def rank_target(
    target: Target,
    pack: Pack,
    board: Ratings,
    settings: SamplingSettings,
    store: Store,
    meter: Meter,
    correction: Correction | None = None,
) -> RankedTarget:
    """Places one target on the human `board`. No other target has any part in it."""
    incumbents = rate_incumbents(pack.votes.filter(~involves([target.name])), settings)
    reference = build_reference(incumbents, pack.survey, settings)
    early_votes = usable_votes(pack.votes, target.name, incumbents, settings)
    if (
        target.name in pack.judge.training_data.models
        and early_votes["count"].sum() < settings.enough_votes
    ):
        early_votes = early_votes.clear()  # they trained the judge, and must not count twice

    asked = target.suited_to(pack.battles)
    battles = battles_for(asked, pack.battles, settings.samples)
    check_returned(target, battles, settings)
    for samples in _rounds(battles.height, settings):
        answered = answer_battles(battles.head(samples), asked, store, meter.accounts["target"])
        if lost_too_many(answered, settings):
            if samples < battles.height:
                continue
            raise refusal(answered, asked, settings, store)
        judged = judge_duels(answered, pack.judge, settings, store, meter.accounts["judge"])
        judged = on_human_scale(judged, pack.survey.reward_scale if pack.survey else None)
        voted = judged.drop_nulls("vote")
        placement = place(reference, voted, early_votes, board, settings, correction)
        if placement.estimate.avoidable_share < _LITTLE_TO_GAIN:
            break
    human_votes = int(early_votes["count"].sum())
    drawn = pack.battles["battle"].head(2 * battles.height).implode()
    chose = target.covered is not None and 2 * battles["battle"].is_in(drawn).sum() < battles.height
    return RankedTarget(
        target, pack.judge, placement, reference, board, answered, judged, human_votes, chose
    )


def answer_ahead(
    target: Target, packs: Sequence[Pack], settings: SamplingSettings, store: Store, meter: Meter
) -> None:
    """Stores the target's answers for several domains at once, so that its model loads once."""
    if not (settings.stop_early or target.recorded):
        target = target.suited_to(packs[0].battles)
        samples = (battles_for(target, pack.battles, settings.samples) for pack in packs)
        contexts = dict(context for battles in samples for context in contexts_of(battles))
        collect_responses(target, contexts, store, meter.accounts["target"])


def plan_target(
    target: Target, pack: Pack, settings: SamplingSettings, store: Store, meter: Meter
) -> None:
    """Charges the meter with what `rank_target` would ask at most, and asks nothing."""
    target = target.suited_to(pack.battles)
    plan_duels(
        battles_for(target, pack.battles, settings.samples), target, pack.judge, store, meter
    )


def _rounds(most: int, settings: SamplingSettings) -> Iterator[int]:
    samples = _FIRST_ROUND
    while settings.stop_early and samples < most:
        yield samples
        samples *= 2
    yield most
