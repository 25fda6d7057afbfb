"""One function per verb of the command line. Each is imported when first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipelines.backtesting import backtest
    from pipelines.demonstration import demo
    from pipelines.human_board import leaderboard
    from pipelines.ranking import rank
    from pipelines.scoring import score
    from pipelines.training import train

__all__ = ["backtest", "demo", "leaderboard", "rank", "score", "train"]

_MODULES = {
    "backtest": "backtesting",
    "demo": "demonstration",
    "leaderboard": "human_board",
    "rank": "ranking",
    "score": "scoring",
    "train": "training",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'pipelines' has no attribute {name!r}")
    return getattr(import_module(f"pipelines.{_MODULES[name]}"), name)
