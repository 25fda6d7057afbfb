"""Recorded answers, ready for a judge."""

from collections.abc import Mapping

import polars as pl

from autoeval.data.conversations import conversation_key, from_series, message, text_of, to_series
from autoeval.data.readers import Reader, Sources
from autoeval.data.readers.answers import iter_answers
from autoeval.data.readers.tags import Tagger
from autoeval.data.spool import Spool
from autoeval.models.reasoning import strip_reasoning
from data_schemas.targets import Response, TargetSettings

_TAGS = TargetSettings.model_fields["reasoning_tags"].default


def load_answers(
    sources: Sources,
    reader: Reader,
    tags: Mapping[str, Tagger] | None = None,
    spool: Spool | None = None,
) -> pl.DataFrame:
    """The answers without their reasoning, as a target's are. One that is all reasoning failed."""
    chunks = map(_stripped, iter_answers(sources, reader, tags))
    return pl.concat(map(spool.keep, chunks) if spool else chunks)


def _stripped(answers: pl.DataFrame) -> pl.DataFrame:
    conversations, failed = from_series(answers["conversation"]), answers["failed"].to_list()
    for row, conversation in enumerate(conversations):
        text = text_of(conversation[-1])
        if any(tag in text for tag in _TAGS):
            response = strip_reasoning(Response(text=text), _TAGS)
            conversations[row] = (*conversation[:-1], message("assistant", response.text))
            failed[row] = response.status != "ok"
    return answers.with_columns(
        conversation=to_series(conversations),
        key=pl.Series([conversation_key(conversation) for conversation in conversations]),
        failed=pl.Series(failed),
    )
