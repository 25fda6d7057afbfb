"""One function per verb of the command line. Each is imported when first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipelines.backtesting import backtest
    from pipelines.benchmarking import bench
    from pipelines.checking import check
    from pipelines.demonstration import demo
    from pipelines.human_board import leaderboard
    from pipelines.inspecting import inspect
    from pipelines.nights import dry_run_nightly, nightly
    from pipelines.packing import pack
    from pipelines.planning import dry_run
    from pipelines.ranking import export_prompts, rank
    from pipelines.reporting import report
    from pipelines.scoring import score
    from pipelines.training import train

__all__ = [
    "backtest",
    "bench",
    "check",
    "demo",
    "dry_run",
    "dry_run_nightly",
    "export_prompts",
    "inspect",
    "leaderboard",
    "nightly",
    "pack",
    "rank",
    "report",
    "score",
    "train",
]

_MODULES = {
    "backtest": "backtesting",
    "bench": "benchmarking",
    "check": "checking",
    "demo": "demonstration",
    "dry_run": "planning",
    "dry_run_nightly": "nights",
    "export_prompts": "ranking",
    "inspect": "inspecting",
    "leaderboard": "human_board",
    "nightly": "nights",
    "pack": "packing",
    "rank": "ranking",
    "report": "reporting",
    "score": "scoring",
    "train": "training",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'pipelines' has no attribute {name!r}")
    return getattr(import_module(f"pipelines.{_MODULES[name]}"), name)
