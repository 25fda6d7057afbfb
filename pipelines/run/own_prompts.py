"""The incumbents' answers to a user's own prompts: recorded ones, and those of `opponents`."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from autoeval.data.conversations import (
    context_key,
    conversation_key,
    from_series,
    tests_of,
    to_series,
)
from autoeval.data.readers.answers import answers_table
from autoeval.data.spool import with_text
from autoeval.errors import InputError
from autoeval.method.run import Run
from autoeval.targets.target import Target, as_message
from data_schemas.messages import Conversation

_EXPECTED_TOKENS = 500  # of an answer, in a dry run


def own_answers(
    prompts: Sequence[Conversation],
    recorded: pl.DataFrame | None,
    opponents: Sequence[Target],
    run: Run,
) -> pl.DataFrame:
    contexts = {context_key(context): context for context in prompts}

    def tables() -> Iterator[pl.DataFrame]:
        if recorded is not None:
            replaced = pl.col("model").is_in([opponent.name for opponent in opponents])
            own = recorded.filter(pl.col("context_key").is_in(list(contexts)), ~replaced)
            yield _with_tests(with_text(own), contexts)
        for opponent in opponents:
            responses = run.responses(opponent, contexts, _EXPECTED_TOKENS)
            answers = [(*turns, as_message(responses[key])) for key, turns in contexts.items()]
            yield answers_table(answers, [opponent.name] * len(answers))

    found = list(tables())
    if not found or (answers := pl.concat(found, how="diagonal"))["model"].n_unique() < 2:
        raise InputError(
            "Two or more models of the board must answer your prompts too, and six to calibrate "
            "on. Name each with --opponent, or give their answers to these prompts with --answers."
        )
    return answers


def _with_tests(answers: pl.DataFrame, contexts: Mapping[str, Conversation]) -> pl.DataFrame:
    """A prompt's tests are for every answer to it, also one that was recorded without them."""
    if answers.is_empty():
        return answers
    conversations = [
        (*contexts[key], turns[-1]) if tests_of(contexts[key]) else turns
        for key, turns in zip(
            answers["context_key"], from_series(answers["conversation"]), strict=True
        )
    ]
    return answers.with_columns(
        conversation=to_series(conversations), key=pl.Series(map(conversation_key, conversations))
    )
