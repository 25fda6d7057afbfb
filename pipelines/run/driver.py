"""The one path of `rank`, `nightly` and their dry runs: a target goes through each domain."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from autoeval.errors import AutoEvalError
from autoeval.method.domains import ResolvedDomain
from autoeval.method.first_try import try_target
from autoeval.method.generate import generate_ahead
from autoeval.method.run import Limits, Run
from autoeval.method.sample import sample
from autoeval.rank import RankedTarget, rank_target
from autoeval.runtime.spend import Meter
from autoeval.runtime.workers import on_workers
from autoeval.targets.target import Target
from data_schemas.nightly import Correction
from data_schemas.placement import SamplingSettings
from pipelines.run.domain_runs import REFUSALS
from pipelines.run.pack_sources import DomainPacks
from pipelines.run.run_folder import run_store


@dataclass
class DomainRun:
    """One domain, and the targets placed in it so far."""

    domain: ResolvedDomain
    packs: DomainPacks
    correction: Correction | None = None
    results: list[RankedTarget] = field(default_factory=list)


@contextmanager
def open_run(
    out: Path | None, meter: Meter, workers: int | None, *, dry_run: bool
) -> Iterator[Run]:
    with on_workers(None if dry_run else workers), run_store(out) as store:
        yield Run(store, meter, dry_run)


def try_first(
    targets: Sequence[Target], domains: Sequence[DomainRun], settings: SamplingSettings, run: Run
) -> None:
    """Each target and judge gets one prompt, in the first domain that has one for it.

    A lone target needs no trial where nothing slow comes before or after it.
    """
    limits = Limits(settings.samples, stop_early=False, max_lost=settings.max_lost)
    live = [target for target in targets if not target.recorded]
    if len(live) < 2 and not any(one.packs.is_slow for one in domains):
        return
    asks = any(judge.costly for one in domains for judge in one.packs.judges)
    for_judges = targets[:1] if asks else []  # a recorded one's answers can try them
    for target in live or for_judges:
        for packs in (one.packs for one in domains):
            try:
                packs.check_signals(target.name)
                eligible = packs.battles_for(target.name, split_run=bool(target.exported))
                battles = sample(eligible, [asked := target.suited_to(eligible)], limits)
            except REFUSALS:  # which `place` will meet, and report
                continue
            try_target(asked, battles, packs.judges, run, must_answer=True)
            break


def place(
    target: Target,
    domains: Sequence[DomainRun],
    settings: SamplingSettings,
    run: Run,
    *,
    on_refusal: Callable[[ResolvedDomain, AutoEvalError], object],
) -> None:
    """Adds the target to each domain's results. Where it gets no score, the others may still do."""
    limits = Limits(settings.samples, settings.stop_early, settings.max_lost)
    if run.dry_run:  # it counts the most that could be asked
        limits = limits._replace(stop_early=False, max_lost=1.0)

    packs = []
    for one in domains:
        try:
            one.packs.check_signals(target.name)
            packs.append((one, one.packs.pack_for(target.name, split_run=bool(target.exported))))
        except REFUSALS as error:
            on_refusal(one.domain, error)
    generate_ahead(target, [pack.battles for _, pack in packs], limits, run)
    for one, pack in packs:
        try:
            if result := rank_target(target, pack, limits, run, correction=one.correction):
                one.results.append(result)
        except REFUSALS as error:
            on_refusal(one.domain, error)
