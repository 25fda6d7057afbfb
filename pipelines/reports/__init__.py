"""Results as plain text for a terminal."""

from collections.abc import Callable, Iterable
from typing import Any

from autoeval.runtime.progress import printable
from data_schemas.backtest import Backtest
from data_schemas.base import Record
from data_schemas.bench import Bench
from data_schemas.board import Leaderboard
from data_schemas.check import Check
from data_schemas.lens import Inspection
from data_schemas.nightly import DomainBoard
from data_schemas.pack import PackManifest
from data_schemas.placement import PromptExport, Ranking
from data_schemas.rewards import Rewards
from data_schemas.spend import DryRun
from data_schemas.training import ModelCard
from pipelines.reports.backtests import backtest_text
from pipelines.reports.boards import export_text, leaderboard_text, pack_text, ranking_text
from pipelines.reports.checks import check_text
from pipelines.reports.judges import bench_text, inspection_text
from pipelines.reports.models import card_text, rewards_text
from pipelines.reports.nights import night_text
from pipelines.reports.tables import usage_text

# The sections of each kind of result.
_SECTIONS: dict[type[Record], Callable[[Any], Iterable[str]]] = {
    Leaderboard: leaderboard_text,
    Ranking: ranking_text,
    Backtest: backtest_text,
    DomainBoard: night_text,
    ModelCard: card_text,
    Rewards: rewards_text,
    Bench: bench_text,
    Inspection: inspection_text,
    Check: check_text,
    PackManifest: pack_text,
    PromptExport: export_text,
    DryRun: lambda plan: [usage_text(plan.usage), "No model was called. Tokens are estimates."],
}


def by_domain(result: Record) -> list[Any]:
    return [result, *getattr(result, "other_domains", [])]


def report(result: Record) -> str:
    sections = next(text for kind, text in _SECTIONS.items() if isinstance(result, kind))
    blocks = []
    for part in by_domain(result):
        if domain := getattr(part, "domain", None):
            blocks.append(f"== {printable(domain)} ==")
        blocks += sections(part)
    return "\n\n".join(blocks)
