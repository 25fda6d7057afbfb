"""Step 2, generate: the target answers what each of its opponents was given."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from autoeval.checks.answers import check_answers
from autoeval.data.conversations import from_series, keyed, text_of
from autoeval.errors import NoScore
from autoeval.method.run import Limits, Run
from autoeval.method.sample import NO_OPPONENT, contexts_of, sample
from autoeval.models.collect import forget
from autoeval.runtime.progress import note
from autoeval.runtime.spend import estimated_tokens
from autoeval.targets.target import Target, as_message
from data_schemas.targets import Response

_FIRST_ROUND = 50


def generate(
    target: Target, battles: pl.DataFrame, limits: Limits, run: Run
) -> Iterator[pl.DataFrame]:
    """The battles, with the target's answer and its status in seat A.

    There is one round, or under `stop_early` a series that doubles. A round that lost too many
    answers is passed over, and raises NoScore if it was the last.
    """
    for size in _rounds(battles.height, limits.stop_early):
        asked = battles.head(size)
        answers = _seated(asked, target.name, _ask(target, asked, limits, run))
        failed = answers.filter(pl.col("status") != "ok")
        if not limits.exceeded(failed.height, answers.height):
            yield answers
        elif size == battles.height:
            forget(target, failed["context_key"], run.store)
            raise _refusal(answers, failed, limits)


def generate_ahead(
    target: Target, domains: Sequence[pl.DataFrame], limits: Limits, run: Run
) -> None:
    """Stores the answers for several domains' eligible battles at once, so the model loads once."""
    if len(domains) > 1 and not (limits.stop_early or target.recorded or run.dry_run):
        target = target.suited_to(domains[0])
        samples = (sample(eligible, [target], limits) for eligible in domains)
        asked = pl.col("^(prompt_key|(model|conversation|key)_b)$")
        _ask(target, pl.concat(one.select(asked) for one in samples), limits, run)


def _rounds(most: int, stop_early: bool) -> Iterator[int]:
    size = _FIRST_ROUND
    while stop_early and size < most:
        yield size
        size *= 2
    yield most


def expected_tokens(battles: pl.DataFrame) -> int:
    """Of a target's answer: as many as its opponents use."""
    opponents = [text_of(turns[-1]) for turns in from_series(battles["conversation_b"])]
    return estimated_tokens("".join(opponents)) // len(opponents)


def _ask(target: Target, battles: pl.DataFrame, limits: Limits, run: Run) -> dict[str, Response]:
    contexts, mean_length = contexts_of(battles), expected_tokens(battles)

    def first_look(responses: Mapping[str, Response]) -> None:
        answers = answered_so_far(battles, target.name, responses)
        faults = [doubt.message for doubt in check_answers(answers).doubts]
        failed = Counter(one.status for one in responses.values() if one.status != "ok")
        if limits.exceeded(failed.total(), len(responses)):
            faults.append(
                f"{failed.total()} of {len(responses)} failed, most often with status "
                f"{failed.most_common(1)[0][0]}. Over {limits.max_lost:.0%}, it gets no score."
            )
        for fault in faults:
            note(
                f"Warning: the first answers of {target.name} look broken. {fault} Stop "
                "now with Ctrl-C, or the rest will be paid for too. Finished answers are kept."
            )

    has_opponents = battles["model_b"][0] != NO_OPPONENT
    look = first_look if has_opponents and not target.recorded else None
    return run.responses(target, dict(contexts), mean_length, look, gives_up=limits.gives_up)


def answered_so_far(
    battles: pl.DataFrame, name: str, responses: Mapping[str, Response]
) -> pl.DataFrame:
    asked = battles.filter([key in responses for key, _ in contexts_of(battles)])
    return _seated(asked, name, responses).filter(status="ok")


def _seated(battles: pl.DataFrame, name: str, by_key: Mapping[str, Response]) -> pl.DataFrame:
    contexts = contexts_of(battles)
    responses = [by_key[key] for key, _ in contexts]
    conversations = [(*turns, as_message(by_key[key])) for key, turns in contexts]
    return battles.with_columns(
        model_a=pl.lit(name),
        **keyed(conversations, "_a"),
        context_key=pl.Series([key for key, _ in contexts]),
        status=pl.Series([response.status for response in responses]),
        truncated=pl.Series([response.truncated for response in responses]),
        reasoning=pl.Series([response.reasoning for response in responses], dtype=pl.String),
        strange_tokens=pl.Series([response.strange_tokens for response in responses]),
        unmarked=pl.Series([response.unmarked for response in responses]),
        own_temperature=pl.Series(["temperature" in response.changed for response in responses]),
        error=pl.Series([response.error for response in responses], dtype=pl.String),
    )


def _refusal(answers: pl.DataFrame, failed: pl.DataFrame, limits: Limits) -> NoScore:
    commonest = failed.filter(status=failed["status"].mode().min())
    quote = next(iter(commonest["error"].drop_nulls()), None)
    detail = "" if quote is None else f" ({quote})"
    cause = f"it has no answer, most often with status {commonest['status'][0]}{detail}"
    return limits.no_score(answers, failed.height, cause, quote)
