"""`compare`: whether each target is better than a baseline."""

from pathlib import Path

from autoeval.data.readers import Sources
from autoeval.data.readers.names import Names
from autoeval.errors import InputError
from autoeval.runtime.files import replacing_together, write_record, write_table
from autoeval.runtime.spend import Meter
from autoeval.targets.opening import open_target, open_targets
from autoeval.targets.target import Target
from data_schemas.comparison import CompareSettings, Comparisons
from data_schemas.spend import DryRun
from pipelines.reports.publishing import publish, without_text
from pipelines.run.comparer import Comparer, Outcome
from pipelines.run.config import write_config
from pipelines.run.driver import open_run
from pipelines.run.run_folder import DEFAULT_FOLDER

COMPARISON_FILE = "comparison.json"
VOTES_FILE = "head-to-head.parquet"


def compare(
    votes: Sources, settings: CompareSettings, out: str | Path = DEFAULT_FOLDER
) -> Comparisons:
    """Gives each target a verdict against the baseline, from votes or a pack.

    Every response, reward and vote is kept in `out`, so the baseline answers only once. The result
    says whether `fail_on` is met, and nothing is raised for that.
    """
    baseline, targets = _opened(settings)
    comparer, out = Comparer(votes, settings), Path(out)
    with open_run(out, Meter(settings.spend), settings.workers, dry_run=False) as run:
        write_config(votes, comparer.settings_for(baseline, targets), out / "compare.toml")
        return save(comparer.compare(baseline, targets, run), out)


def plan_compare(votes: Sources, settings: CompareSettings, out: str | Path) -> DryRun:
    baseline, targets = _opened(settings)
    comparer = Comparer(votes, settings)
    with open_run(Path(out), Meter(settings.spend), None, dry_run=True) as run:
        planned = comparer.compare(baseline, targets, run).result
    return DryRun(usage=planned.usage, warnings=planned.warnings)


def save(outcome: Outcome, folder: Path) -> Comparisons:
    result = outcome.result
    provenance = result.model_dump_json(include={"votes", "settings", "judge", "autoeval_version"})
    result = without_text(result) if result.settings.no_text else result
    with replacing_together(folder, last=COMPARISON_FILE) as draft:
        write_table(outcome.votes, draft / VOTES_FILE, provenance)
        write_record(result, draft / COMPARISON_FILE)
        publish(result, draft)
    return result


def open_baseline(settings: CompareSettings) -> Target:
    if settings.baseline is None:
        raise InputError("There is nothing to compare with. Name a --baseline, such as hf:MODEL.")
    baseline = open_target(settings.baseline, settings.reading, named_by="baseline.name")
    baseline.name = Names(settings.reading)(baseline.name)
    return baseline


def _opened(settings: CompareSettings) -> tuple[Target, list[Target]]:
    """Where one file holds the baseline and the targets, the baseline is not one of them."""
    baseline = open_baseline(settings)
    if not settings.targets:
        raise InputError("There is no model to compare. Name one with --target, such as hf:MODEL.")
    targets = open_targets(settings.targets, settings.reading)
    if len(targets) > len(settings.targets):
        targets = [t for t in targets if (t.name, t.identity) != (baseline.name, baseline.identity)]
    return baseline, targets
