"""A target's duels: real battles in which it replaces one side's last response."""

from collections.abc import Iterator, Mapping

import polars as pl

from autoeval.boards.incumbents import Incumbents
from autoeval.data.battles import both_ways, shuffled, single_turn
from autoeval.data.conversations import (
    context_key,
    conversation_key,
    from_series,
    text_of,
    to_series,
)
from autoeval.data.readers.returned import ID_PREFIX
from autoeval.data.spool import SLICE_ROWS, with_text
from autoeval.data.style import with_style
from autoeval.errors import InputError, NoScore
from autoeval.judges.base import Judge
from autoeval.models.collect import forget, plan_responses
from autoeval.runtime.hashing import as_numbers, lottery
from autoeval.runtime.spend import Account, Meter, estimated_tokens
from autoeval.runtime.store import Store
from autoeval.targets import Target, collect_responses
from autoeval.targets.target import as_message
from data_schemas.messages import Conversation
from data_schemas.placement import PackSettings, SamplingSettings
from data_schemas.targets import Response

_IDS_SHOWN = 3


def sample_battles(
    pool: pl.DataFrame, incumbents: Incumbents, judge: Judge, settings: PackSettings
) -> pl.DataFrame:
    """Every battle that a target may get, shuffled, with the side that stays in seat B."""
    eligible = pool if settings.multi_turn else single_turn(pool)
    _require(eligible, "none of the battles has a single turn. Pass --multi-turn")
    eligible = judge.training_data.unseen(eligible)
    _require(
        eligible,
        "the judge was trained on every prompt. Train it with a --reserve, or give other votes",
    )
    sides = both_ways(eligible.with_row_index("row"))
    sides = sides.filter(pl.col("model_b").is_in(list(incumbents.board.scores)))
    _require(sides, "no battle with text has an opponent with a finite score. Give more votes")
    side_draw = pl.Series(lottery(as_numbers(sides["key_b"]), "opponent", settings.seed))
    kept = sides.sort(side_draw, "model_b").unique("row", keep="first", maintain_order=True)
    columns = pl.col("^(battle|count|prompt_(key|id)|(model|conversation|key)_b)$")
    return shuffled(kept.select(columns), "sample", settings.seed)


def battles_for(target: Target, battles: pl.DataFrame, samples: int) -> pl.DataFrame:
    """The first of the shuffled battles that the target can take part in, with their text."""
    battles = battles.filter(pl.col("model_b") != target.name)
    if target.covered is not None:
        keys = _keys_until(samples, target.covered, battles)
        covered = battles.head(len(keys)).filter(
            pl.Series(keys, dtype=pl.String).is_in(list(target.covered))
        )
        _require(
            covered,
            f"none of the {len(target.covered):,} prompts that {target.name} answered is among the "
            f"{len(set(keys)):,} that can be sampled. Get those with --export-prompts, and record "
            "answers to them",
        )
        battles = covered
    _require(battles, f"{target.name} would meet only itself. Give it another --name")
    return with_text(battles.head(samples))


def _keys_until(enough: int, wanted: frozenset[str], battles: pl.DataFrame) -> list[str]:
    """The context keys of the first battles, read only until `enough` of them are `wanted`."""
    keys: list[str] = []
    for rows in battles.iter_slices(SLICE_ROWS):
        keys += (key for key, _ in contexts_of(rows))
        enough -= sum(key in wanted for key in keys[-rows.height :])
        if enough <= 0:
            break
    return keys


def contexts_of(battles: pl.DataFrame) -> list[tuple[str, Conversation]]:
    """What each opponent was given, history included, with its key."""
    contexts = [conversation[:-1] for conversation in from_series(battles["conversation_b"])]
    return [(context_key(context), context) for context in contexts]


def answer_battles(
    battles: pl.DataFrame, target: Target, store: Store, account: Account
) -> pl.DataFrame:
    """Seats the target as A, with its response to what its opponent was given."""
    responses = collect_responses(target, dict(contexts_of(battles)), store, account)
    return _seated(battles, target.name, responses)


def lost_too_many(answered: pl.DataFrame, settings: SamplingSettings) -> bool:
    return (answered["status"] != "ok").sum() > settings.max_lost * answered.height


def refusal(
    answered: pl.DataFrame, target: Target, settings: SamplingSettings, store: Store
) -> NoScore:
    failed = answered.filter(pl.col("status") != "ok")
    forget(target, failed["context_key"], store)
    commonest = failed.filter(status=failed["status"].mode().min())
    detail = "".join(f" ({error})" for error in commonest["error"].drop_nulls().head(1))
    cause = f"it has no answer, most often with status {commonest['status'][0]}{detail}"
    return _no_score(answered, failed.height, cause, settings)


def id_faults(target: Target, asked: set[str]) -> Iterator[str]:
    """For a split run, the exported prompts and the returned answers that do not pair up."""
    returned = target.exported
    faults = {"have no answer": asked - returned, "are unknown or unused": returned - asked}
    for fault, keys in faults.items():
        if returned and keys:
            some = ", ".join(ID_PREFIX + key for key in sorted(keys)[:_IDS_SHOWN])
            yield f"For {target.name}, {len(keys)} prompt ids {fault}, such as {some}."


def check_returned(target: Target, battles: pl.DataFrame, settings: SamplingSettings) -> None:
    asked = {key for key, _ in contexts_of(battles)}
    if target.exported and len(asked - target.exported) > settings.max_lost * len(asked):
        raise InputError(
            f"{' '.join(id_faults(target, asked))} Answer every exported prompt, and rank with the "
            "settings of the export."
        )


def judge_duels(
    answered: pl.DataFrame, judge: Judge, settings: SamplingSettings, store: Store, account: Account
) -> pl.DataFrame:
    """Votes on the duels that the target answered, unless too many get no verdict to be fair."""
    duels = answered.filter(status="ok")
    judged = judge.vote(
        with_style(duels) if settings.rating.style_control else duels, store, account
    )
    judge.close()  # the next model may need its memory
    if (lost := answered.height - judged["vote"].count()) > settings.max_lost * answered.height:
        raise _no_score(answered, lost, f"{judge.name} gave no verdict that can be read", settings)
    return judged


def plan_duels(
    battles: pl.DataFrame, target: Target, judge: Judge, store: Store, meter: Meter
) -> None:
    """Charges the meter as if each answer still to come were as long as the opponents' mean."""
    opponents = [text_of(turns[-1]) for turns in from_series(battles["conversation_b"])]
    tokens = estimated_tokens("".join(opponents)) // len(opponents)
    contexts = dict(contexts_of(battles))
    responses = plan_responses(target, contexts, tokens, store, meter.accounts["target"])
    duels = _seated(battles, target.name, responses)
    judge.plan(duels.filter(status="ok"), store, meter.accounts["judge"])


def _seated(battles: pl.DataFrame, name: str, by_key: Mapping[str, Response]) -> pl.DataFrame:
    contexts = contexts_of(battles)
    responses = [by_key[key] for key, _ in contexts]
    conversations = [(*turns, as_message(by_key[key])) for key, turns in contexts]
    return battles.with_columns(
        model_a=pl.lit(name),
        conversation_a=to_series(conversations),
        key_a=pl.Series([conversation_key(conversation) for conversation in conversations]),
        context_key=pl.Series([key for key, _ in contexts]),
        status=pl.Series([response.status for response in responses]),
        truncated=pl.Series([response.truncated for response in responses]),
        reasoning=pl.Series([response.reasoning for response in responses], dtype=pl.String),
        error=pl.Series([response.error for response in responses], dtype=pl.String),
    )


def _no_score(answered: pl.DataFrame, lost: int, cause: str, settings: SamplingSettings) -> NoScore:
    return NoScore(
        f"{answered['model_a'][0]} gets no score: in {lost} of {answered.height} battles {cause}. "
        f"That is more than the {settings.max_lost:.0%} allowed. Mend it and run again, or raise "
        "--max-lost. Finished answers are kept."
    )


def _require(battles: pl.DataFrame, reason: str) -> None:
    if battles.is_empty():
        raise InputError(f"There is no battle to sample: {reason}.")
