"""`pack`: the expensive part of `rank`, done once and saved."""

from dataclasses import replace
from pathlib import Path

from autoeval.data.battles import models_in
from autoeval.data.readers import Sources, source_names
from autoeval.data.spool import with_text
from autoeval.errors import InputError
from autoeval.judges.reward import RewardJudge
from autoeval.method.domains import ResolvedDomain
from autoeval.method.pack import Pack
from autoeval.method.pack_folder import check_vacant, describe_judge, reward_columns, save_pack
from autoeval.runtime.spend import Meter
from autoeval.version import VERSION
from data_schemas.pack import OtherJudge, PackManifest
from data_schemas.placement import PackSettings
from data_schemas.spend import DryRun
from pipelines.run.config import write_config
from pipelines.run.domain_runs import in_each
from pipelines.run.driver import open_run
from pipelines.run.inputs import Inputs, refuse_link
from pipelines.run.pack_sources import BuiltPacks, DomainPacks
from pipelines.run.run_folder import DEFAULT_FOLDER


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
    domain, packs, built, meter = _build(votes, settings, Path(work), dry_run=False)
    reference, battles = built.reference_for(), built.battles
    on_board = sorted(models_in(built.votes))
    manifest = PackManifest(
        autoeval_version=VERSION,
        votes=source_names(votes),
        settings=settings,
        judge=describe_judge(built.judge),
        battles=battles.height,
        prompts=battles["prompt_key"].n_unique(),
        board=packs.human.model_copy(
            update={"domain": domain.name, "warnings": [*domain.warnings, *packs.human.warnings]}
        ),
        published_category=domain.published,
        survey=built.judge_scores,
        calibration=reference.report,
        families=dict(built.families.given),
        other_judges=[
            OtherJudge(judge=describe_judge(judge), survey=survey)
            for judge, survey in built.evidence.judges
        ],
        signals=packs.files.to_store(on_board),
        usage=meter.usage(),
        warnings=[
            *domain.warnings,
            *packs.warnings,
            *packs.files.warnings(on_board),
            *(caution for judge in built.judges for caution in judge.cautions),
            *reference.warnings,
        ],
    )
    save_pack(built, manifest, out)
    return manifest


def plan_pack(votes: Sources, settings: PackSettings, work: str | Path) -> DryRun:
    domain, packs, _, meter = _build(votes, settings, Path(work), dry_run=True)
    return DryRun(usage=meter.usage(), warnings=[*domain.warnings, *packs.warnings])


def _build(
    votes: Sources, settings: PackSettings, work: Path, *, dry_run: bool
) -> tuple[ResolvedDomain, DomainPacks, Pack, Meter]:
    """The pack holds `samples` battles, and what each reward model gives their opponents."""
    refuse_link(votes, settings, "pack")
    inputs = Inputs.read(votes, settings, labelled=True)
    if named := next((judge for judge in inputs.named if judge.unversioned), None):
        raise InputError(
            f"The judge {named.name} has no version, so a pack could never tell it from another. "
            f"{named.unversioned}."
        )
    source, meter = BuiltPacks(inputs, settings), Meter(settings.spend)

    def build(domain: ResolvedDomain) -> tuple[DomainPacks, Pack]:
        packs = source.within(domain, run)
        return packs, packs.pack_for()

    with open_run(work, meter, settings.workers, dry_run=dry_run) as run:
        if not dry_run:
            write_config(votes, settings, work / "pack.toml")
        if len(domains := source.domains(run.store)) > 1:
            raise InputError(f"A pack holds one domain, not {len(domains)}. Make a pack for each.")
        [(packs, built)], _ = in_each(domains, build)
        battles = with_text(built.battles.head(settings.samples))
        opponents = battles.select(key="key_b", conversation="conversation_b")
        for at, judge in enumerate(built.judges):
            if isinstance(judge, RewardJudge) and dry_run:
                judge.plan_rewards(opponents, run.store, meter.accounts["judge"])
            elif isinstance(judge, RewardJudge):
                scored = judge.rewards(opponents, run.store, meter.accounts["judge"])
                reward, cut = reward_columns(at)
                battles = battles.with_columns(**{reward: scored["reward"], cut: scored["cut"]})
                judge.close()
    return domains[0], packs, replace(built, battles=battles), meter
