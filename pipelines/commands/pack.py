"""`pack`: the expensive part of `rank`, done once and saved."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from autoeval.boards.incumbents import rate_incumbents
from autoeval.data.readers import Sources, source_names
from autoeval.data.spool import with_text
from autoeval.errors import InputError
from autoeval.judges.reward import RewardJudge
from autoeval.method.calibrate import build_reference
from autoeval.method.domains import ResolvedDomain
from autoeval.method.pack import Pack
from autoeval.method.pack_folder import (
    check_vacant,
    describe_judge,
    save_pack,
)
from autoeval.runtime.spend import Meter
from autoeval.runtime.store import Store
from autoeval.runtime.workers import on_workers
from autoeval.version import VERSION
from data_schemas.pack import PackManifest
from data_schemas.placement import PackSettings
from data_schemas.spend import DryRun
from pipelines.run.config import write_config
from pipelines.run.domain_runs import in_each
from pipelines.run.inputs import Inputs
from pipelines.run.pack_sources import BuiltPacks, DomainPacks
from pipelines.run.run_folder import DEFAULT_FOLDER, run_store


def pack(
    votes: Sources,
    out: str | Path,
    settings: PackSettings | None = None,
    work: str | Path = DEFAULT_FOLDER,
) -> PackManifest:
    """Judges the incumbents once, and saves all that `rank` needs in `out`.

    The judge's work is kept in `work`, and a call that was cut short goes on from there.
    """
    out, settings = Path(out), settings or PackSettings()
    check_vacant(out)
    if Path(work).resolve().is_relative_to(out.resolve()):
        raise InputError(
            f"The work folder {work} is inside the pack's. Choose another with --work."
        )
    out.parent.mkdir(parents=True, exist_ok=True)  # a bad path must fail before the work
    packs, meter = BuiltPacks(Inputs.read(votes, settings), settings), Meter(settings.spend)
    with on_workers(settings.workers), run_store(Path(work)) as store:
        write_config(source_names(votes), settings, Path(work) / "pack.toml")
        scope, source, built = _build(packs, store, meter, dry_run=False)
        battles = with_text(built.battles.head(settings.samples))
        if isinstance(built.judge, RewardJudge):
            scored = built.judge.rewards(_opponents(battles), store, meter.accounts["judge"])
            battles = battles.with_columns(reward_b=scored["reward"], cut_b=scored["cut"])
    reference = build_reference(rate_incumbents(built.votes, settings), built.survey, settings)
    manifest = PackManifest(
        autoeval_version=VERSION,
        votes=source_names(votes),
        settings=settings,
        judge=describe_judge(built.judge),
        battles=battles.height,
        prompts=battles["prompt_key"].n_unique(),
        board=source.human.model_copy(
            update={"domain": scope.name, "warnings": [*scope.warnings, *source.human.warnings]}
        ),
        published_category=scope.published,
        survey=built.survey,
        calibration=reference.report,
        usage=meter.usage(),
        warnings=[*scope.warnings, *source.warnings, *built.judge.cautions, *reference.warnings],
    )
    save_pack(replace(built, battles=battles), manifest, out)
    return manifest


def plan_pack(votes: Sources, settings: PackSettings, work: str | Path) -> DryRun:
    packs, meter = BuiltPacks(Inputs.read(votes, settings), settings), Meter(settings.spend)
    with run_store(Path(work)) as store:
        scope, source, built = _build(packs, store, meter, dry_run=True)
        if isinstance(built.judge, RewardJudge):
            opponents = _opponents(built.battles.head(settings.samples))
            built.judge.plan_rewards(opponents, store, meter.accounts["judge"])
    return DryRun(usage=meter.usage(), warnings=[*scope.warnings, *source.warnings])


def _build(
    packs: BuiltPacks, store: Store, meter: Meter, *, dry_run: bool
) -> tuple[ResolvedDomain, DomainPacks, Pack]:
    def build(scope: ResolvedDomain) -> tuple[ResolvedDomain, DomainPacks, Pack]:
        source = packs.within(scope, store, meter, dry_run=dry_run)
        return scope, source, source.pack_for(None)

    if len(scopes := packs.scopes(store)) > 1:
        raise InputError(f"A pack holds one domain, not {len(scopes)}. Make a pack for each.")
    return in_each(scopes, build)[0][0]


def _opponents(battles: pl.DataFrame) -> pl.DataFrame:
    return battles.select(key="key_b", conversation="conversation_b")
