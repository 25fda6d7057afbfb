"""`leaderboard`: the board of the human votes."""

from collections.abc import Sequence
from pathlib import Path

from autoeval import board
from autoeval.readers import read_battles
from data_schemas.board import Leaderboard, RatingSettings


def leaderboard(votes: Sequence[str | Path], settings: RatingSettings | None = None) -> Leaderboard:
    """Arena scores with 95% intervals. Text is read only if the settings need it."""
    settings = settings or RatingSettings()
    return board.leaderboard(read_battles(votes, text=board.needs_text(settings)), settings)
