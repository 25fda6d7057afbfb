"""Compares `arena_exact` with Arena's own package on the same votes and style features.

    python -m benchmarks.arena_rank_parity VOTES...

The votes need text. Exits 1 if a score or a bound differs by more than 0.01 points.
"""

import sys

import numpy as np
import polars as pl

from autoeval.boards.board import leaderboard
from autoeval.data.readers import load_votes
from autoeval.data.style import FEATURES, style_gaps, with_style
from benchmarks.speed.rating import TOLERANCE, ask_peer, side_by_side
from data_schemas.board import RatingSettings

CASES = {
    "plain": RatingSettings(arena_exact=True),
    "reweighted": RatingSettings(arena_exact=True, reweight=True),
    "style": RatingSettings(arena_exact=True, style_control=True),
    "style, length only": RatingSettings(
        arena_exact=True, style_control=True, style_features=("length",)
    ),
}


def main(sources: list[str]) -> int:
    battles = with_style(load_votes(sources).table().filter(pl.col("model_a") != pl.col("model_b")))
    votes = battles.select("model_a", "model_b", winner="p_a")
    votes = votes.hstack(pl.DataFrame(style_gaps(battles, FEATURES), FEATURES, orient="row"))
    votes = votes[np.repeat(np.arange(votes.height), battles["count"])]

    print(f"{'largest gap in points':<22}{'score':>10}{'low':>10}{'high':>10}")
    agree = True
    for name, settings in CASES.items():
        features = settings.style_features if settings.style_control else ()
        peer = ask_peer(votes, features, settings.reweight)
        ours, theirs = side_by_side(leaderboard(battles, settings), peer)
        gaps = np.abs(ours - theirs).max(axis=1)
        print(f"{name:<22}" + "".join(f"{gap:>10.6f}" for gap in gaps))
        agree &= bool(gaps.max() <= TOLERANCE)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
