"""OpenAI's Batch format, which `vllm run-batch` shares: prompts as requests, results as answers."""

import json
from typing import Any

import polars as pl

from autoeval.data.conversations import chat_messages
from autoeval.data.readers.chunk import CellError, Chunk
from autoeval.data.readers.notation import nested_or_text
from autoeval.data.readers.returned import ID_PREFIX, ReturnedFile, returned_table
from autoeval.data.readers.table import Table
from autoeval.errors import InputError, brief
from autoeval.models.chat_reply import read_reply
from autoeval.models.complaints import Complaint
from autoeval.models.responder import sampling_seed
from autoeval.models.server_access import refuse_clashes
from autoeval.runtime.keys import keyless
from autoeval.targets.opening import check_settings
from data_schemas.keys import recordable
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings, target_spec

_OF_A_REPLY = {"status_code", "body"}


def batch_target(targets: tuple[TargetSettings, ...]) -> TargetSettings:
    """The one model that a batch's requests are for."""
    if len(targets) != 1 or not target_spec(targets[0].model).startswith("api:"):
        raise InputError(
            "A batch is for one model. Name it as --target api:MODEL, also for `vllm run-batch`."
        )
    (target,) = targets
    check_settings(target)
    refuse_clashes(target.extra_body)
    if recordable({"extra_body": target.extra_body})["extra_body"] != target.extra_body:
        raise InputError("extra_body holds a key, which the batch's file would keep. Remove it.")
    return target


def batch_request(key: str, context: Conversation, target: TargetSettings) -> dict[str, Any]:
    """Nobody is there to give up a default that is refused, so it holds as few as it can."""
    chosen = {
        "top_p": ("top_p", target.top_p),
        "max_tokens": ("max_completion_tokens", target.max_tokens),
        "seed": ("seed", sampling_seed(target.seed, key)),
    }
    body = {
        "model": target.model.removeprefix("api:"),
        "messages": chat_messages(context, target.system_prompt),
        "temperature": target.temperature,
        **dict(field for setting, field in chosen.items() if setting in target.model_fields_set),
        **target.extra_body,
    }
    return {
        "custom_id": ID_PREFIX + key,
        "method": "POST",
        "url": "/v1/chat/completions",
        "body": body,
    }


class BatchFile(ReturnedFile):
    """A batch's results, or its errors, which OpenAI keeps in a file apart."""

    def __init__(self, table: Table) -> None:
        self.table = table = table.unmapped  # a mapping would lose the errors and endings
        self._ids = table.require("custom_id")
        self.columns = [self._ids, *filter(None, map(table.find, ("response", "error")))]
        if len(self.columns) == 1:
            raise InputError(
                f"{table.name} holds no results of a batch, and may be its requests. Run those, "
                "and name the file that comes back."
            )

    @staticmethod
    def fits(table: Table) -> bool:
        """Not where a script has taken the answers out, or put the prompts back."""
        if table.find("prompt", "messages") or not (table := table.unmapped).find("custom_id"):
            return False
        if not (response := table.find("response")):
            return True
        first = next(table.scan([response], lambda chunk: chunk.values(response)), [])
        cells = [nested_or_text(cell) for cell in first if cell]
        return not cells or any(isinstance(one, dict) and one.keys() & _OF_A_REPLY for one in cells)

    def _frame(self, chunk: Chunk) -> pl.DataFrame:
        ids = chunk.text(self._ids)
        advice = (
            "Expected the id of an exported prompt, as a batch's results do not repeat their "
            "prompts. Make the requests with --export-prompts FILE --batch."
        )
        chunk.refuse(~ids.str.starts_with(ID_PREFIX).fill_null(False), self._ids, advice)
        found = map(self.table.find, ("response", "error"))
        cells = (chunk.values(column) if column else [None] * len(chunk) for column in found)
        models, responses = zip(*chunk.each(_result, *cells), strict=True)
        return returned_table(ids, pl.Series(models, dtype=pl.String), responses)


def _result(reply: object, error: object) -> tuple[str | None, Response]:
    """vLLM gives a refusal's status in `response` and its words in `error`; OpenAI, both in one."""
    reply, error = nested_or_text(reply) or {}, nested_or_text(error)
    if not isinstance(reply, dict) or not (reply or error):
        raise CellError("response", reply or None, "Expected status_code and body, or an error.")
    status, body = str(reply.get("status_code") or "")[:3], nested_or_text(reply.get("body"))
    if error or status not in ("200", ""):
        said = keyless(json.dumps(error or body, default=str))
        if not status.isdecimal():
            return None, Response(status="error", error=brief(said))
        return None, Complaint.of(int(status), said).as_response()
    model = body.get("model") if isinstance(body, dict) else None
    name = model.strip() or None if isinstance(model, str) else None
    return name, read_reply(json.dumps(body, default=str))
