"""What records, settings and stored files look like. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from data_schemas.lazy import lazy_names

if TYPE_CHECKING:
    from data_schemas.backtest import Backtest, BacktestSettings
    from data_schemas.bench import Bench, BenchSettings
    from data_schemas.board import Anchor, BoardRow, Leaderboard, PublishedBoard, RatingSettings
    from data_schemas.check import Check
    from data_schemas.domains import Domain
    from data_schemas.finetune import FineTuneSettings
    from data_schemas.judges import JudgeSettings, JudgmentCheck
    from data_schemas.lens import Inspection, PlantedCheck, Reading
    from data_schemas.nightly import Nightly, NightlySettings, NightlyTarget, Refresh, Server
    from data_schemas.pack import PackManifest
    from data_schemas.placement import PackSettings, PromptExport, Ranking, RankSettings, TargetRow
    from data_schemas.reading import ReadSettings
    from data_schemas.rewards import Rewards
    from data_schemas.spend import DryRun, Price, SpendSettings
    from data_schemas.targets import TargetSettings
    from data_schemas.training import ModelCard, TrainSettings

__all__ = [
    "Anchor",
    "Backtest",
    "BacktestSettings",
    "Bench",
    "BenchSettings",
    "BoardRow",
    "Check",
    "Domain",
    "DryRun",
    "FineTuneSettings",
    "Inspection",
    "JudgeSettings",
    "JudgmentCheck",
    "Leaderboard",
    "ModelCard",
    "Nightly",
    "NightlySettings",
    "NightlyTarget",
    "PackManifest",
    "PackSettings",
    "PlantedCheck",
    "Price",
    "PromptExport",
    "PublishedBoard",
    "RankSettings",
    "Ranking",
    "RatingSettings",
    "ReadSettings",
    "Reading",
    "Refresh",
    "Rewards",
    "Server",
    "SpendSettings",
    "TargetRow",
    "TargetSettings",
    "TrainSettings",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(__name__)
