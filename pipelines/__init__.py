"""One function per verb of the command line. Each is imported when first used."""

from typing import TYPE_CHECKING

from data_schemas.lazy import lazy_names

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
    from pipelines.schemas import schema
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
    "schema",
    "score",
    "train",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(__name__)
