"""Why a score may not deserve its interval."""

from typing import Literal

from data_schemas.base import Record

# What can be wrong with one answer.
Fault = Literal[
    "reasoning",
    "template_tokens",
    "invented_turns",
    "same_answer",
    "echo",
    "wrong_language",
    "loop",
    "nonsense",
    "off_topic",
    "padding",
    "run_together",
    "cut_off",
    "second_answer",
    "blank_picture",
]


class Doubt(Record):
    kind: Fault | Literal["few_prompts", "few_families", "no_skill", "signals_disagree"]
    message: str  # names the likely cause and the fix, and never quotes an answer
    examples: list[str] = []  # each a `prompt_id` of soft-votes.parquet


class Control(Record):
    """How a judge voted between answers that were spoiled on purpose and their originals."""

    fault: Fault
    battles: int
    win_rate: float  # of the spoiled ones
    falls_for: bool
