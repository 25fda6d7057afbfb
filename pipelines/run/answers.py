"""The incumbents' answers, ready for a judge: recorded ones, and those to a user's own prompts."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from autoeval.data.conversations import (
    context_key,
    from_series,
    keyed,
    loose_key,
    message,
    tests_of,
    text_of,
)
from autoeval.data.readers import Reader, Sources
from autoeval.data.readers.answers import answers_table, iter_answers
from autoeval.data.readers.tags import Tagger
from autoeval.data.spool import Spool, with_text
from autoeval.errors import InputError
from autoeval.method.first_try import try_answering
from autoeval.method.run import Run
from autoeval.models.reasoning import strip_reasoning
from autoeval.targets.target import Target, as_message
from data_schemas.messages import Conversation
from data_schemas.targets import THINK_TAGS, Response

_EXPECTED_TOKENS = 500  # of an answer, in a dry run


def load_answers(
    sources: Sources,
    reader: Reader,
    tags: Mapping[str, Tagger] | None = None,
    spool: Spool | None = None,
) -> pl.DataFrame:
    """The answers without their reasoning, as a target's are. One that is all reasoning failed."""
    chunks = map(without_reasoning, iter_answers(sources, reader, tags))
    return pl.concat(map(spool.keep, chunks) if spool else chunks)


def without_reasoning(answers: pl.DataFrame) -> pl.DataFrame:
    conversations, failed = from_series(answers["conversation"]), answers["failed"].to_list()
    for row, conversation in enumerate(conversations):
        text = text_of(conversation[-1])
        if text and (response := strip_reasoning(Response(text=text), THINK_TAGS)).text != text:
            conversations[row] = (*conversation[:-1], message("assistant", response.text))
            failed[row] = response.status != "ok"
    return answers.with_columns(**keyed(conversations), failed=pl.Series(failed))


def try_own_prompts(prompts: Sequence[Conversation], models: Sequence[Target], run: Run) -> None:
    contexts = {context_key(context): context for context in prompts}
    for model in models:
        try_answering(model, contexts, _EXPECTED_TOKENS, run)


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
            loose = {loose_key(context): context for context in prompts}
            own = recorded.filter(pl.col("context_key").is_in(list(loose)), ~replaced)
            yield _with_tests(with_text(own), loose)
        for opponent in opponents:
            responses = run.responses(opponent, contexts, _EXPECTED_TOKENS)
            answers = [(*turns, as_message(responses[key])) for key, turns in contexts.items()]
            yield answers_table(answers, [opponent.name] * len(answers))

    found = list(tables())
    if not found or (answers := pl.concat(found, how="diagonal"))["model"].n_unique() < 2:
        raise InputError(
            "Two or more models of the board must answer your prompts too, and six to calibrate "
            "on. Name each with --opponent, or give their answers to these prompts with --answers.",
            setting="opponents",
        )
    return answers


def _with_tests(answers: pl.DataFrame, contexts: Mapping[str, Conversation]) -> pl.DataFrame:
    """A prompt's tests are for every answer to it, also one that was recorded without them."""
    if answers.is_empty():
        return answers
    rows = zip(answers["context_key"], from_series(answers["conversation"]), strict=True)
    conversations = [
        (*contexts[key], turns[-1]) if tests_of(contexts[key]) else turns for key, turns in rows
    ]
    return answers.with_columns(**keyed(conversations))
