"""`--dry-run`: what a run would ask of models."""

from pathlib import Path

from autoeval.data.readers import Sources
from data_schemas.backtest import BacktestSettings
from data_schemas.bench import BenchSettings
from data_schemas.comparison import CompareSettings
from data_schemas.placement import PackSettings, RankSettings
from data_schemas.spend import DryRun
from pipelines.commands.backtest import plan_backtest
from pipelines.commands.bench import plan_bench
from pipelines.commands.compare import plan_compare
from pipelines.commands.pack import plan_pack
from pipelines.commands.rank import plan_rank
from pipelines.run.run_folder import DEFAULT_FOLDER


def dry_run(
    votes: Sources,
    settings: PackSettings | BacktestSettings | BenchSettings,
    out: str | Path | None = None,
) -> DryRun:
    """The requests that `rank`, `compare`, `pack`, `backtest` or `bench` would make.

    What the store in `out` already holds is not counted. No model is called.
    """
    if isinstance(settings, BacktestSettings):
        return plan_backtest(votes, settings, out)
    if isinstance(settings, BenchSettings):
        return plan_bench(votes, settings, out or DEFAULT_FOLDER)
    if isinstance(settings, CompareSettings):
        return plan_compare(votes, settings, out or DEFAULT_FOLDER)
    if isinstance(settings, RankSettings):
        return plan_rank(votes, settings, out or DEFAULT_FOLDER)
    return plan_pack(votes, settings, out or DEFAULT_FOLDER)
