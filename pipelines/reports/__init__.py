"""Results as plain text for a terminal."""

from autoeval.runtime.progress import printable
from data_schemas.backtest import Backtest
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
from pipelines.reports.boards import leaderboard_text, pack_text, ranking_text
from pipelines.reports.checks import check_text
from pipelines.reports.judges import bench_text, inspection_text
from pipelines.reports.models import card_text, rewards_text
from pipelines.reports.nights import night_text
from pipelines.reports.tables import usage_text

Result = (
    Leaderboard
    | Ranking
    | Backtest
    | ModelCard
    | Rewards
    | PackManifest
    | DryRun
    | PromptExport
    | Bench
    | Inspection
    | DomainBoard
    | Check
)


def by_domain(result: Result) -> list[Result]:
    return [result, *getattr(result, "other_domains", [])]


def report(result: Result) -> str:
    return "\n\n".join(map(_domain_text, by_domain(result)))


def _domain_text(result: Result) -> str:
    match result:
        case Leaderboard():
            sections = leaderboard_text(result)
        case Ranking():
            sections = ranking_text(result)
        case Backtest():
            sections = backtest_text(result)
        case DomainBoard():
            sections = night_text(result)
        case ModelCard():
            sections = card_text(result)
        case Rewards():
            sections = rewards_text(result)
        case Bench():
            sections = bench_text(result)
        case Inspection():
            sections = inspection_text(result)
        case Check():
            sections = check_text(result)
        case PackManifest():
            sections = pack_text(result)
        case DryRun():
            sections = iter(
                [usage_text(result.usage), "No model was called. Tokens are estimates."]
            )
        case PromptExport():
            sections = iter(
                [
                    f"Wrote {result.prompts:,} prompts to {printable(result.file)}. Return "
                    "prompt_id and response, or a folder of images named by prompt_id, and rank "
                    "that as --target file:PATH, with the same settings."
                ]
            )
    heading = [f"== {printable(domain)} =="] if (domain := getattr(result, "domain", None)) else []
    return "\n\n".join([*heading, *sections])
