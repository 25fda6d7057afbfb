"""`rank`: new models on the human board."""

import json
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from autoeval.boards.board import fit_board
from autoeval.boards.published import Link
from autoeval.data.conversations import chat_messages, text_of
from autoeval.data.readers import Sources, source_names
from autoeval.data.readers.returned import ID_PREFIX
from autoeval.errors import InputError
from autoeval.method.compare import shortlist
from autoeval.method.domains import ResolvedDomain
from autoeval.method.pack import Pack
from autoeval.method.sample import contexts_of
from autoeval.rank import answer_ahead, plan_target, rank_target
from autoeval.runtime.files import replacing_together, write_bytes, write_record, write_table
from autoeval.runtime.spend import Meter
from autoeval.runtime.store import Store
from autoeval.runtime.workers import on_workers
from autoeval.targets import Target, open_targets
from autoeval.version import VERSION
from data_schemas.messages import Conversation
from data_schemas.placement import PromptExport, Ranking, RankSettings
from data_schemas.spend import DryRun
from pipelines.reports.publishing import publish, without_text
from pipelines.run.config import write_config
from pipelines.run.domain_runs import board_for, in_each, over_domains
from pipelines.run.pack_sources import DomainPacks, PackSource, open_source
from pipelines.run.ranking_results import (
    board_rows,
    shortlist_warnings,
    target_report,
    target_warnings,
    votes_table,
)
from pipelines.run.run_folder import DEFAULT_FOLDER, run_store

RANKING_FILE = "ranking.json"
VOTES_FILE = "soft-votes.parquet"


def rank(votes: Sources, settings: RankSettings, out: str | Path = DEFAULT_FOLDER) -> Ranking:
    """Places each target on the board of the human votes, or on that of a pack.

    Every response, reward and vote is kept in `out`, and a call that was cut short goes on from
    there.
    """
    out, targets, meter = Path(out), _open_targets(settings), Meter(settings.spend)
    source, settings = open_source(votes, settings)
    settings = settings.model_copy(update={"targets": tuple(t.settings for t in targets)})
    with on_workers(settings.workers), run_store(out) as store:
        write_config(source_names(votes), settings, out / "rank.toml")
        run = _Run(votes, source, targets, settings, store, meter)
        ranking = over_domains(run.scopes, run.rank).model_copy(update={"usage": meter.usage()})
        provenance = ranking.model_dump_json(
            include={"targets", "votes", "settings", "autoeval_version"},
            exclude={"targets": {"__all__": {"best_battles", "worst_battles", "incumbents"}}},
        )
        ranking = without_text(ranking) if settings.no_text else ranking
        with replacing_together(out, last=RANKING_FILE) as draft:
            write_table(pl.concat(run.soft_votes, how="diagonal"), draft / VOTES_FILE, provenance)
            write_record(ranking, draft / RANKING_FILE)
            publish(ranking, draft)
    return ranking


class _Run:
    def __init__(
        self,
        votes: Sources,
        source: PackSource,
        targets: list[Target],
        settings: RankSettings,
        store: Store,
        meter: Meter,
    ) -> None:
        self._votes, self._source, self._targets = votes, source, targets
        self._settings, self._store, self._meter = settings, store, meter
        self.scopes = source.scopes(store)
        self._domains: dict[str | None, DomainPacks] = {}
        self.soft_votes: list[pl.DataFrame] = []
        if len(self.scopes) > 1:
            for target in targets:
                packs = in_each(self.scopes, partial(self._pack, target))[0]
                answer_ahead(target, packs, settings, store, meter)

    def rank(self, scope: ResolvedDomain) -> Ranking:
        settings, domain, link = self._settings, self._domain(scope), self._link(scope)
        board = fit_board(domain.votes, settings.rating.model_copy(update={"ci": "sandwich"}))
        results = [
            rank_target(
                target, domain.pack_for(target.name), board, settings, self._store, self._meter
            )
            for target in self._targets
        ]
        placements = {result.target.name: result.placement for result in results}
        compared = shortlist(placements, link.line if link else None, settings.top_k)
        trained_on = self._source.trained_on
        warnings = [
            *domain.warnings,
            *(link.warnings if link else []),
            *(text for result in results for text in target_warnings(result, trained_on, link)),
            *shortlist_warnings(compared, results),
        ]
        name = pl.lit(scope.name, pl.String)
        self.soft_votes += [votes_table(result).with_columns(domain=name) for result in results]
        return Ranking(
            models=board_rows(domain.human, results, link),
            targets=[target_report(result, link, settings.no_text) for result in results],
            shortlist=compared,
            link=link.report if link else None,
            usage={},
            votes=source_names(self._votes),
            settings=settings,
            autoeval_version=VERSION,
            warnings=list(dict.fromkeys(warnings)),
        )

    def _pack(self, target: Target, scope: ResolvedDomain) -> Pack:
        self._link(scope)  # a domain that cannot be linked must cost nothing
        return self._domain(scope).pack_for(target.name)

    def _link(self, scope: ResolvedDomain) -> Link | None:
        if (board := self._settings.board) is None:
            return None
        return Link.between(self._domain(scope).human, board_for(scope, board, len(self.scopes)))

    def _domain(self, scope: ResolvedDomain) -> DomainPacks:
        if scope.name not in self._domains:
            self._domains[scope.name] = self._source.within(scope, self._store, self._meter)
        return self._domains[scope.name]


def plan_rank(votes: Sources, settings: RankSettings, out: str | Path) -> DryRun:
    targets, meter = _open_targets(settings), Meter(settings.spend)
    source, settings = open_source(votes, settings)

    def plan(scope: ResolvedDomain) -> list[str]:
        domain = source.within(scope, store, meter, dry_run=True)
        for target in targets:
            plan_target(target, domain.pack_for(target.name), settings, store, meter)
        return [*scope.warnings, *domain.warnings]

    with run_store(Path(out)) as store:
        warnings, failures = in_each(source.scopes(store), plan)
    return DryRun(usage=meter.usage(), warnings=list(dict.fromkeys(chain(failures, *warnings))))


def export_prompts(
    votes: Sources,
    file: str | Path,
    settings: RankSettings | None = None,
    out: str | Path = DEFAULT_FOLDER,
) -> PromptExport:
    """Writes the prompts that `rank` would ask with these settings, as JSON Lines."""
    source, settings = open_source(votes, settings or RankSettings())

    def sample(scope: ResolvedDomain) -> list[tuple[str, Conversation]]:
        pack = source.within(scope, store, Meter(), dry_run=True).pack_for(None)
        return contexts_of(pack.battles.head(settings.samples))

    with run_store(Path(out)) as store:
        write_config(source_names(votes), settings, Path(out) / "rank.toml")
        samples, failures = in_each(source.scopes(store), sample)
    rows = [
        {
            "prompt_id": ID_PREFIX + key,
            "prompt": text_of(turns[-1]),
            "messages": chat_messages(turns, None),
        }
        for key, turns in dict(chain(*samples)).items()
    ]
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    if (file := Path(file)).exists() and not (file.is_file() and file.read_bytes() == content):
        raise InputError(f"{file} exists, and may hold answers. Name a new file for the prompts.")
    write_bytes(content, file)
    return PromptExport(file=str(file), prompts=len(rows), warnings=failures)


def _open_targets(settings: RankSettings) -> list[Target]:
    if not settings.targets:
        raise InputError("There is no model to rank. Name one with --target, such as hf:MODEL.")
    return open_targets(settings.targets, settings.reading)
