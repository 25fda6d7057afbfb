"""Keeping the reward model fresh: a new one is trained when due, and must not be worse."""

import re
import shutil
from collections.abc import Collection
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import log_expit

from autoeval.data.battles import has_text, models_in, tickets, with_ids
from autoeval.errors import InputError
from autoeval.judges.trained import CARD_FILE, TrainedJudge
from autoeval.runtime.hashing import digest
from autoeval.runtime.store import Store
from data_schemas.nightly import JudgeInUse, NightlySettings, NightlyState, RefreshAttempt
from data_schemas.training import LIGHT, Source, TrainSettings
from rm_training.dataset import LEARNED
from rm_training.index import index_battles, vote_ids, votes_digest, with_splits

_FOLDER = "judges"
_FEWEST_TO_TELL = 30


def judge_in_use(state: NightlyState, settings: NightlySettings) -> TrainedJudge | None:
    if state.judge is None:
        return None
    folder = Path(settings.out) / state.judge.folder
    judge = TrainedJudge(folder, settings.train.fine_tune.trust_remote_code)
    return judge if settings.train.run_code or not judge.card.settings.run_code else None


def is_due(state: NightlyState, settings: NightlySettings, votes: int, today: date) -> bool:
    if state.judge is None or state.judge.settings != settings.train:
        return True
    last, rule = state.refreshes[-1], settings.refresh
    return (today - last.date).days >= rule.days or abs(votes - last.votes) >= rule.votes


def refreshed(
    state: NightlyState,
    battles: pl.DataFrame,
    pending: Collection[str],
    settings: NightlySettings,
    today: date,
    store: Store,
) -> NightlyState:
    """Trains a candidate without the `pending` models, whose early votes it will be fused with."""
    current = judge_in_use(state, settings)
    candidate = _trained(battles, pending, current, settings, store)
    attempt = RefreshAttempt(
        date=today, votes=int(battles["count"].sum()), adopted=True, reason="No other was in use."
    )
    if current and candidate.folder == current.folder:
        reason = "The one in use has learned all these votes."
        attempt = attempt.model_copy(update={"adopted": False, "reason": reason})
    elif current:
        recent = _recent_held_out(battles, (current, candidate), settings)
        attempt = attempt.model_copy(update=_contest(current, candidate, recent, store))
    chosen = current if current and not attempt.adopted else candidate
    judge = JudgeInUse(folder=f"{_FOLDER}/{chosen.folder.name}", settings=settings.train)
    return state.model_copy(update={"judge": judge, "refreshes": [*state.refreshes, attempt]})


def remove_old_judges(state: NightlyState, out: Path) -> None:
    for folder in (out / _FOLDER).glob("*"):
        in_use = state.judge and folder == out / state.judge.folder
        if re.fullmatch("[0-9a-f]{32}", folder.name) and not in_use:
            shutil.rmtree(folder)


def _trained(
    battles: pl.DataFrame,
    pending: Collection[str],
    current: TrainedJudge | None,
    settings: NightlySettings,
    store: Store,
) -> TrainedJudge:
    from rm_training.training import train_model  # torch

    if not has_text(battles):
        raise InputError(
            "The votes have no text, so no reward model can be trained on them. Name a `judge` and "
            "give `answers`, or publish the human board alone with `autoeval leaderboard --out`."
        )
    battles, train = battles.drop_nulls("key_a"), settings.train
    held_out = models_in(battles) & {*pending, *train.hold_out_models}
    # A fine-tuned model goes on from the one in use. The light one is fitted anew in less time.
    previous = current if current and _continues(current.card.settings, train) else None
    update = str(previous.folder) if previous else None
    train = train.model_copy(update={"hold_out_models": tuple(sorted(held_out)), "update": update})
    data = index_battles([lambda: battles.iter_slices(5000)])
    if previous:
        learned = with_splits(data.index, train).filter(LEARNED)
        if np.isin(vote_ids(learned), previous.seen.votes).all():
            return previous
    name = digest([votes_digest(data.index), train.model_dump(mode="json")])
    folder = Path(settings.out) / _FOLDER / name
    if not (folder / CARD_FILE).is_file():
        folder.mkdir(parents=True, exist_ok=True)
        source = Source(name=", ".join(settings.votes), votes=battles["count"].sum(), weight=1)
        train_model(data, [source], train, previous, folder, store)
    return TrainedJudge(folder, train.fine_tune.trust_remote_code)


def _continues(old: TrainSettings, new: TrainSettings) -> bool:
    fixed = {"backbone", "reserve", "seed"}
    return new.backbone != LIGHT and old.model_dump(include=fixed) == new.model_dump(include=fixed)


def _recent_held_out(
    battles: pl.DataFrame, judges: Collection[TrainedJudge], settings: NightlySettings
) -> pl.DataFrame:
    """The latest decisive votes on prompts that neither has learned; without dates, a sample."""
    held_out = battles.drop_nulls("key_a").filter(pl.col("p_a") != 0.5)
    for judge in judges:
        held_out = judge.training_data.unseen(held_out)
    held_out = with_ids(held_out)
    order = [pl.col("^time$"), pl.Series(tickets(held_out, "check"))]
    return held_out.sort(order).tail(settings.refresh.check_votes)


def _contest(
    current: TrainedJudge, candidate: TrainedJudge, recent: pl.DataFrame, store: Store
) -> dict[str, object]:
    votes = int(recent["count"].sum())
    if votes < _FEWEST_TO_TELL:
        reason = f"Only {votes} held-out votes could test it, and it takes {_FEWEST_TO_TELL}."
        return {"adopted": False, "checked_on": votes, "reason": reason}
    old, new = (_log_loss(judge, recent, store) for judge in (current, candidate))
    return {
        "adopted": new <= old,
        "checked_on": votes,
        "log_loss": new,
        "previous_log_loss": old,
        "reason": f"Its log loss on {votes:,} recent held-out votes is {new:.4f}, and that of the "
        f"one in use {old:.4f}.",
    }


def _log_loss(judge: TrainedJudge, battles: pl.DataFrame, store: Store) -> float:
    judged = judge.vote(battles, store)
    judge.close()
    gap, p_a = (judged["reward_a"] - judged["reward_b"]).to_numpy(), judged["p_a"].to_numpy()
    losses = -p_a * log_expit(gap) - (1 - p_a) * log_expit(-gap)
    return float(np.average(losses, weights=judged["count"].to_numpy()))
