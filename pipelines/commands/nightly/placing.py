"""Placing tonight's targets in every domain. Each has its own budget, and fails alone."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date

from autoeval.boards.board import fit_board, ranked
from autoeval.data.readers.names import Names
from autoeval.errors import (
    AutoEvalError,
    CapReached,
    InputError,
    NoScore,
    RunError,
    StoreError,
    brief,
)
from autoeval.method.domains import ResolvedDomain
from autoeval.method.pack import Pack
from autoeval.rank import RankedTarget, answer_ahead, plan_target, rank_target
from autoeval.runtime.spend import Meter, total_usage
from autoeval.runtime.store import Store
from data_schemas.nightly import DomainBoard, Failure, NightlySettings, NightlyState
from data_schemas.spend import Purpose, Usage
from pipelines.commands.nightly.record import DomainRecord
from pipelines.commands.nightly.roster import Entrant, Roster
from pipelines.run.domain_runs import in_each
from pipelines.run.pack_sources import BuiltPacks, DomainPacks
from pipelines.run.ranking_results import board_rows, target_report, target_warnings


@contextmanager
def failing_alone(name: str, failures: list[Failure]) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except Exception as error:  # an engine can raise anything, such as when memory runs out
        ours = isinstance(error, AutoEvalError)
        reason = str(error) if ours else f"{type(error).__name__}: {brief(error)}."
        failure = Failure(target=name, reason=reason, capped=isinstance(error, CapReached))
        if failure not in failures:
            failures.append(failure)


@dataclass
class _Domain:
    scope: ResolvedDomain
    packs: DomainPacks
    record: DomainRecord
    results: list[RankedTarget] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Placing:
    """With `dry_run`, the meters are charged with what would be asked, and nothing is."""

    def __init__(
        self,
        source: BuiltPacks,
        state: NightlyState,
        settings: NightlySettings,
        aliases: Names,
        store: Store,
        *,
        dry_run: bool,
    ) -> None:
        self._source, self._settings, self._store = source, settings, store
        self._aliases, self._dry_run = aliases, dry_run
        self._shared = Meter(settings.spend)
        self._meters = {"The calibration": self._shared}
        self.failures: list[Failure] = []

        def opened(scope: ResolvedDomain) -> _Domain | None:
            try:
                packs = source.within(scope, store, self._shared, dry_run=dry_run)
            except RunError:  # an opponent did not answer the domain's own prompts
                if len(scopes) == 1:
                    raise
                with failing_alone(f"the opponents in {scope.name}", self.failures):
                    raise
                return None
            record = DomainRecord(state, scope.name, packs.human, settings.enough_votes, aliases)
            return _Domain(scope, packs, record)

        scopes = source.scopes(store)
        self.own_prompts = [prompt for scope in scopes for prompt in scope.own_prompts]
        domains, self.skipped = in_each(scopes, opened)
        self._domains = [domain for domain in domains if domain]
        if not self._domains:
            raise RunError(self.failures[0].reason)

    def place(self, entrant: Entrant) -> None:
        open_to_it = [one for one in self._domains if not one.record.is_settled(entrant.name)]
        if not open_to_it:
            return
        with failing_alone(entrant.name, self.failures):
            target, settings, store = entrant.target, self._settings, self._store
            meter = self._meters[entrant.name] = Meter(entrant.spend, self._shared.foreseen)
            packs = list(self._packs(entrant.name, open_to_it))
            if self._dry_run:
                for _, pack in packs:
                    plan_target(target, pack, settings, store, meter)
                return
            if len(packs) > 1:
                answer_ahead(target, [pack for _, pack in packs], settings, store, meter)
            for domain, pack in packs:
                sandwich = settings.rating.model_copy(update={"ci": "sandwich"})
                board, correction = fit_board(pack.votes, sandwich), domain.record.correction()
                try:
                    result = rank_target(target, pack, board, settings, store, meter, correction)
                except (InputError, NoScore) as error:  # its other domains may still do
                    self._refused(entrant.name, domain, error)
                else:
                    domain.results.append(result)

    def look_ahead(self) -> None:
        """Goes through the calibration that the next new model will need."""
        list(self._packs(None, self._domains))

    def boards(
        self, state: NightlyState, roster: Roster, today: date
    ) -> tuple[list[DomainBoard], NightlyState]:
        unplaced = self._unplaced(state, roster)
        boards = []
        for domain in self._domains:
            record, results, packs = domain.record, domain.results, domain.packs
            rows = {row.model: row for row in board_rows(packs.human, results, None)}
            for model in unplaced[domain.scope.name] - {one.target.name for one in results}:
                if not record.is_settled(model) and (row := record.last_estimate(model)):
                    rows[model] = row
            correction = record.correction()
            state = record.add(state, today, results, list(rows.values()))
            trained_on = self._source.trained_on
            doubts = (text for one in results for text in target_warnings(one, trained_on, None))
            warnings = [*domain.scope.warnings, *packs.warnings, *domain.warnings, *doubts]
            boards.append(
                DomainBoard(
                    domain=domain.scope.name,
                    models=ranked(list(rows.values())),
                    targets=[target_report(one, None, self._settings.no_text) for one in results],
                    record=list(record.day_ones()),
                    correction=correction,
                    history=record.history(),
                    warnings=list(dict.fromkeys(warnings)),
                )
            )
        return boards, state

    def usage(self) -> dict[Purpose, Usage]:
        return total_usage(self._meters.values())

    def outlook(self) -> Iterator[str]:
        """After a dry run, what would go wrong."""
        for domain in self._domains:
            yield from (*domain.scope.warnings, *domain.warnings)
        for name, meter in self._meters.items():
            if (meter.spent > meter.caps).any():
                yield f"{name} needs more than its budget, and would take several runs."
        yield from (f"{one.target} would fail: {one.reason}" for one in self.failures)

    def _packs(self, name: str | None, domains: list[_Domain]) -> Iterator[tuple[_Domain, Pack]]:
        for domain in domains:
            try:
                yield domain, domain.packs.pack_for(name)
            except InputError as error:
                if name:
                    self._refused(name, domain, error)

    def _refused(self, name: str, domain: _Domain, error: AutoEvalError) -> None:
        """In a domain that is known to have too few votes, that is no fault of the target's."""
        if domain.scope.is_thin and isinstance(error, InputError):
            domain.warnings.append(f"{name} was not placed. {error}")
        else:
            where = f"In the domain {domain.scope.name}: " if domain.scope.name else ""
            self.failures.append(Failure(target=name, reason=f"{where}{error}"))

    def _unplaced(self, state: NightlyState, roster: Roster) -> dict[str | None, set[str]]:
        """By domain, the models that may keep an earlier night's estimate."""
        failed = {failure.target for failure in self.failures}
        unplaced: dict[str | None, set[str]] = defaultdict(lambda: set(failed))
        if roster.silent_servers and (last := state.result):  # their models are not known tonight
            for board in (last, *last.other_domains):
                estimated = (row for row in board.models if row.source != "human")
                unplaced[board.domain] |= {self._aliases(row.model) for row in estimated}
        return unplaced
