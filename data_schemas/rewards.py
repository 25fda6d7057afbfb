"""What `score` reports."""

from data_schemas.base import Record, Stored
from data_schemas.keys import Identity


class Reward(Record):
    model: str | None
    prompt_id: str | None
    reward: float | None  # None for a failed or empty answer, or one that got no grade
    cut: bool


class Rewards(Stored):
    """One entry for each row of the file, in its order."""

    rewards: list[Reward]
    judge: Identity
    warnings: list[str]
