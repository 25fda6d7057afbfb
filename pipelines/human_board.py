"""`leaderboard`: the board of the human votes."""

from collections.abc import Sequence
from pathlib import Path

from autoeval.board import leaderboard as fit_leaderboard
from autoeval.board import needs_text, ranked
from autoeval.readers import read_battles
from data_schemas.board import Leaderboard, PublishedBoard, RatingSettings


def leaderboard(
    votes: Sequence[str | Path],
    settings: RatingSettings | None = None,
    board: PublishedBoard | None = None,
) -> Leaderboard:
    """Arena scores with 95% intervals, on the scale of a published `board` if one is given.

    Text is read only if the settings need it.
    """
    settings = settings or RatingSettings()
    human = fit_leaderboard(read_battles(votes, text=needs_text(settings)), settings)
    if board is None:
        return human
    from autoeval.published import Link

    link = Link.between(human, board)
    rows = ranked([link.row(row) for row in human.models])
    return human.model_copy(
        update={"models": rows, "link": link.report, "warnings": human.warnings + link.warnings}
    )
