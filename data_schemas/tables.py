"""The polars tables that readers produce and everything else consumes."""

import polars as pl

PART = pl.Struct({"kind": pl.String, "value": pl.String})
CONVERSATION = pl.List(pl.Struct({"role": pl.String, "content": pl.List(PART)}))
# In the place of a CONVERSATION that is kept on disk: see `autoeval.data.spool`.
SPOOLED = pl.Struct(
    {"spool": pl.UInt32, "start": pl.UInt64, "size": pl.UInt32, "response_length": pl.UInt32}
)
ARENA_KIND = pl.Enum(["text", "vision", "image", "code"])
OUTCOME = pl.Enum(["a", "b", "tie", "both_bad", "soft"])

# Every battle table has these. The model names are null only in votes read for training.
VOTES = pl.Schema(
    {
        "model_a": pl.String(),
        "model_b": pl.String(),
        "outcome": OUTCOME,
        "p_a": pl.Float64(),  # 1 or 0 for a win, 0.5 for tie and both-bad, or the soft vote
        "count": pl.Int64(),  # how many votes the row stands for; at least 1
    }
)

# Each is present only when a source has it, and null in the rows of sources that do not.
DETAILS = pl.Schema(
    {
        "prompt_id": pl.String(),
        "visit_id": pl.String(),
        "time": pl.Datetime("us"),  # UTC
        "language": pl.String(),
    }
)

# Present together, when text was asked for and a source has it.
TEXT = pl.Schema(
    {
        "conversation_a": CONVERSATION,  # everything that side saw, up to the response voted on
        "conversation_b": CONVERSATION,
        "key_a": pl.String(),  # hash of conversation_a
        "key_b": pl.String(),
        "prompt_key": pl.String(),  # hash of the first user message
        "turns": pl.Int32(),  # user messages in the longer conversation
    }
)

# Recorded answers, one row each.
ANSWERS = pl.Schema(
    {
        "model": pl.String(),  # null when the file names no model
        "prompt_id": pl.String(),  # null when the file has none
        "conversation": CONVERSATION,  # the context, then the response
        "key": pl.String(),  # hash of the conversation
        "context_key": pl.String(),  # `loose_key` of the conversation without the response
        "prompt_key": pl.String(),
        "failed": pl.Boolean(),  # null, blank, or a source's mark of a failed call
        "blank": pl.Boolean(),  # the model's own failure, and not that of a call
    }
)
