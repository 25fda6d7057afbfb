"""The expensive part: the judge places every incumbent, just as it will the target."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from autoeval.boards.incumbents import Incumbents, inner_settings
from autoeval.boards.judge_board import fit_judge_board, target_votes
from autoeval.data.battles import both_ways, draw, involves, single_turn, without_text
from autoeval.errors import RunError
from autoeval.judges.base import Judge, Refit, doubts_about
from autoeval.rating.bradley_terry import POINTS_PER_LOGIT
from autoeval.rating.calibrator import MIN_INCUMBENTS
from autoeval.rating.reliability import reliability
from autoeval.rating.scaling import reward_scale
from autoeval.runtime.spend import Account
from autoeval.runtime.store import Store
from data_schemas.judges import Reliability
from data_schemas.pack import Survey
from data_schemas.placement import PlacementSettings

FEWEST_JUDGED = 20  # votes, for an incumbent's judge score to be worth a point on the line


def survey_incumbents(
    incumbents: Incumbents,
    pool: pl.DataFrame,
    judge: Judge,
    refit: Refit | None,
    settings: PlacementSettings,
    store: Store,
    account: Account | None = None,
) -> Survey | None:
    """None when there is nothing to calibrate on."""
    voted, known = [], set[str]()
    for member, duels in incumbents_duels(incumbents, pool, judge, refit, settings):
        voted.append(without_text(member.vote(duels, store, account)))
        known |= member.training_data.models.intersection(duels["model_a"].unique())
    if not voted:
        return None
    asked = pl.concat(voted)
    if 2 * (duels := asked.drop_nulls("vote")).height < asked.height:
        raise RunError(
            f"{judge.name} gave no verdict that can be read in {asked.height - duels.height:,} of "
            f"{asked.height:,} battles, so it cannot be calibrated. Check its prompt and its "
            "max_tokens, or use another judge."
        )
    scale = _reward_scale(duels, incumbents) if judge.raw else None
    duels, adrift = _largest_island(on_human_scale(duels, scale))
    warnings = list(doubts_about(asked, "the incumbents'"))
    if adrift:
        warnings.append(
            "No chain of judged battles joins these models to the other incumbents, so they are "
            f"not calibrated on or used as opponents: {', '.join(adrift)}."
        )
    opponents, dispersion = fit_judge_board(duels, inner_settings(settings.rating))
    readings = {}
    for (model,), own in sorted(duels.partition_by("model_a", as_dict=True).items()):
        challenge = target_votes(opponents, own, "vote")
        if challenge and challenge.count.sum() >= FEWEST_JUDGED:
            covariance = 0.0
            if "p_a" in own.columns and (human := target_votes(incumbents.board, own, "p_a")):
                judged_share = min(1.0, human.count.sum() / incumbents.votes_of[model])
                covariance = challenge.covariance(human) * judged_share
            readings[model] = (*challenge.reading(dispersion)[:2], covariance)
    return Survey(
        opponents=opponents,
        reward_scale=scale,
        typical_dispersion=dispersion,
        readings=readings,
        reliability=reliability_of(duels),
        known=sorted(known),
        warnings=warnings,
    )


def reliability_of(judged: pl.DataFrame) -> Reliability | None:
    """A battle that was judged once for each of its models counts once."""
    if "p_a" not in judged.columns:
        return None
    once = judged.filter(pl.col("model_a") == pl.col("model_a").min().over("battle"))
    return reliability(*(once[name].to_numpy() for name in ("vote", "p_a", "count")))


def on_human_scale(judged: pl.DataFrame, scale: float | None) -> pl.DataFrame:
    if scale is None:
        return judged
    return judged.with_columns(
        vote=expit(scale * (judged["reward_a"] - judged["reward_b"]).to_numpy())
    )


def _reward_scale(duels: pl.DataFrame, incumbents: Incumbents) -> float:
    """Recorded answers have no votes of their own, so the board's odds stand in for those."""
    if "p_a" in duels.columns:
        p_a = duels["p_a"].to_numpy()
    else:
        a, b = (duels[f"model_{seat}"].replace_strict(incumbents.board.scores) for seat in "ab")
        p_a = expit((a - b).to_numpy() / POINTS_PER_LOGIT)
    gaps = (duels["reward_a"] - duels["reward_b"]).to_numpy()
    return reward_scale(gaps, p_a, duels["count"].to_numpy())


def _largest_island(duels: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The duels among the most models that are joined to each other, and the models left over."""
    pairs = duels.select("model_a", "model_b").unique().to_numpy()
    models, seats = np.unique(pairs, return_inverse=True)
    met = coo_array((np.ones(len(pairs)), tuple(seats.reshape(-1, 2).T)), shape=(len(models),) * 2)
    _, island = connected_components(met, directed=False)
    adrift = models[island != np.bincount(island).argmax()].tolist()
    return duels.filter(~involves(adrift)), adrift


def incumbents_duels(
    incumbents: Incumbents,
    pool: pl.DataFrame,
    judge: Judge,
    refit: Refit | None,
    settings: PlacementSettings,
) -> Iterator[tuple[Judge, pl.DataFrame]]:
    """Each incumbent's duels, in seat A, with a judge to whom it is a stranger if there is one."""
    if len(incumbents.established) < MIN_INCUMBENTS and not judge.raw:
        return
    rated = list(incumbents.board.scores)
    pool = single_turn(pool).filter(pl.all_horizontal(pl.col("model_a", "model_b").is_in(rated)))
    panels: dict[Judge, list[str]] = defaultdict(list)
    for model in rated:
        stranger = (
            refit(frozenset([model])) if refit and model in judge.training_data.models else None
        )
        panels[stranger or judge].append(model)

    for member, models in panels.items():
        battles = member.training_data.unseen(pool.filter(involves(models)))
        if battles.is_empty():
            continue
        duels = both_ways(battles).filter(pl.col("model_a").is_in(models))
        if member.costly:
            size, seed = settings.calibration_samples, settings.seed
            duels = pl.concat(
                draw(own, size, "calibration", seed) for own in duels.partition_by("model_a")
            )
        yield member, duels
