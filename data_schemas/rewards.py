"""What `score` reports."""

from pydantic import JsonValue

from data_schemas.base import Record, Stored


class Reward(Record):
    model: str | None
    prompt_id: str | None
    reward: float | None  # None for a failed or empty answer, or one that got no grade
    cut: bool


class Rewards(Stored):
    """One entry for each row of the file, in its order."""

    rewards: list[Reward]
    judge: dict[str, JsonValue]
    warnings: list[str]
