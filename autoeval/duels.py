"""A target's duels: real battles in which it replaces one side's last response."""

import polars as pl

from autoeval.battles import both_ways, draw, single_turn
from autoeval.conversations import conversation_key, from_series, message, to_series
from autoeval.errors import InputError, RunError
from autoeval.hashing import as_numbers, lottery
from autoeval.judges.base import Judge
from autoeval.reference import Incumbents
from autoeval.store import Store
from autoeval.style import with_style
from autoeval.targets import Target, collect_responses
from data_schemas.placement import RankSettings


def sample_battles(
    pool: pl.DataFrame, incumbents: Incumbents, judge: Judge, target: Target, settings: RankSettings
) -> pl.DataFrame:
    """Battles for the target, each with the side that stays as its opponent in seat B."""
    eligible = pool if settings.multi_turn else single_turn(pool)
    _require(eligible, "none of the battles has a single turn. Pass --multi-turn")
    eligible = judge.exposure.unseen(eligible)
    _require(
        eligible,
        "the judge was trained on every prompt. Train it with a --reserve, or give other votes",
    )
    sides = both_ways(eligible.with_row_index("row"))
    sides = sides.filter(pl.col("model_b").is_in(list(incumbents.board.scores)))
    _require(
        sides, "no battle with text has an opponent with a finite human score. Give more votes"
    )
    if target.covered is not None:
        sides = sides.filter(pl.Series(_context_keys(sides)).is_in(list(target.covered)))
        _require(
            sides,
            f"none of the {len(target.covered):,} prompts that {target.name} answered is among the "
            f"{eligible['prompt_key'].n_unique():,} that the judge was not trained on. Record "
            "answers to the battles' own prompts, with their text unchanged",
        )
    side_draw = lottery(as_numbers(sides["key_b"]), "opponent", settings.seed)
    kept = sides.sort(pl.Series(side_draw), "model_b").unique(
        "row", keep="first", maintain_order=True
    )
    battles = draw(kept, settings.samples, "sample", settings.seed).sort("battle")
    return battles.select(
        "battle", "count", pl.col("^(prompt_(key|id)|(model|conversation|key)_b)$")
    )


def answer_battles(battles: pl.DataFrame, target: Target, store: Store) -> pl.DataFrame:
    """Seats the target as A. It is given what its opponent was given, history included."""
    contexts = [conversation[:-1] for conversation in from_series(battles["conversation_b"])]
    keys = [conversation_key(context) for context in contexts]
    by_key = collect_responses(target, dict(zip(keys, contexts, strict=True)), store)
    responses = [by_key[key] for key in keys]
    conversations = [
        (*context, message("assistant", response.text))
        for context, response in zip(contexts, responses, strict=True)
    ]
    return battles.with_columns(
        model_a=pl.lit(target.name),
        conversation_a=to_series(conversations),
        key_a=pl.Series([conversation_key(conversation) for conversation in conversations]),
        status=pl.Series([response.status for response in responses]),
        truncated=pl.Series([response.truncated for response in responses]),
        reasoning=pl.Series([response.reasoning for response in responses], dtype=pl.String),
        error=pl.Series([response.error for response in responses], dtype=pl.String),
    )


def usable_duels(answered: pl.DataFrame, target: Target, settings: RankSettings) -> pl.DataFrame:
    """The duels that the target answered, unless it failed too many for the rest to be fair."""
    failed = answered.filter(pl.col("status") != "ok")
    lost, total = int(failed["count"].sum()), int(answered["count"].sum())
    if lost > settings.max_lost * total:
        commonest = failed.filter(status=failed["status"].mode().min())
        errors = commonest["error"].drop_nulls()
        raise RunError(
            f"{target.name} gets no score: it has no answer in {lost} of {total} battles, more "
            f"than the {settings.max_lost:.0%} allowed, most often with status "
            f"{commonest['status'][0]}"
            f"{f' ({errors[0]})' if len(errors) else ''}. Mend that and run again, or raise "
            "--max-lost. Finished answers are kept."
        )
    duels = answered.filter(status="ok")
    return with_style(duels) if settings.rating.style_control else duels


def _context_keys(sides: pl.DataFrame) -> list[str]:
    return [
        conversation_key(conversation[:-1])
        for rows in sides["conversation_b"].to_frame().iter_slices()
        for conversation in from_series(rows.to_series())
    ]


def _require(battles: pl.DataFrame, reason: str) -> None:
    if battles.is_empty():
        raise InputError(f"There is no battle to sample: {reason}.")
