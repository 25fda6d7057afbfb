"""Caps on what a run may ask of models, and the account of what it did ask."""

from typing import Literal

from pydantic import Field

from data_schemas.base import Record, Settings, Stored

Purpose = Literal["target", "judge", "calibration"]


class Price(Settings):
    """For a million tokens, in any one currency."""

    prompt: float = Field(ge=0)
    completion: float = Field(ge=0)


class SpendSettings(Settings):
    """Each cap is for one run, over targets, judge and calibration together."""

    max_requests: int | None = Field(None, ge=0, description="Stop before sending more.")
    max_total_tokens: int | None = Field(None, ge=0, description="Stop before using more.")
    max_cost: float | None = Field(None, ge=0, description="Stop before spending more.")
    target_price: Price | None = Field(None, description="A target's, for a million tokens.")
    judge_price: Price | None = Field(None, description="The judge's, for a million tokens.")


class Usage(Record):
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = None  # None without a price


class DryRun(Stored):
    """What a run would still have to ask. Requests are counted; tokens are estimated."""

    usage: dict[Purpose, Usage]
    warnings: list[str]
