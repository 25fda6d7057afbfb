"""One function per verb of the command line. Each is imported when first used."""

from typing import TYPE_CHECKING

from data_schemas.lazy import lazy_names

if TYPE_CHECKING:
    from pipelines.commands.backtest import backtest
    from pipelines.commands.bench import bench
    from pipelines.commands.check import check
    from pipelines.commands.demo import demo
    from pipelines.commands.dry_run import dry_run
    from pipelines.commands.inspect import inspect
    from pipelines.commands.leaderboard import leaderboard
    from pipelines.commands.nightly import dry_run_nightly, nightly
    from pipelines.commands.pack import pack
    from pipelines.commands.rank import export_prompts, rank
    from pipelines.commands.report import report
    from pipelines.commands.schema import schema
    from pipelines.commands.score import score
    from pipelines.commands.train import train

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
