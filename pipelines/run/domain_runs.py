"""One run over several domains, of which some may be too small to give a result."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from autoeval.errors import AutoEvalError, InputError, NoScore
from autoeval.method.domains import ResolvedDomain
from data_schemas.backtest import Backtest
from data_schemas.board import Leaderboard, PublishedBoard
from data_schemas.placement import Ranking

T = TypeVar("T")
ResultT = TypeVar("ResultT", Leaderboard, Ranking, Backtest)


def in_each(
    scopes: Sequence[ResolvedDomain], work: Callable[[ResolvedDomain], T]
) -> tuple[list[T], list[str]]:
    """What each domain gave, and why the others gave nothing. It is an error if none gave any."""
    results, failures = [], list[AutoEvalError]()
    for scope in scopes:
        try:
            results.append(work(scope))
        except (InputError, NoScore) as error:
            if scope.name is None:
                raise
            reasons = " ".join([*scope.warnings, str(error)])
            failures.append(type(error)(f"No result for the domain {scope.name}. {reasons}"))
    if not results:
        raise failures[0]
    return results, list(map(str, failures))


def over_domains(
    scopes: Sequence[ResolvedDomain], work: Callable[[ResolvedDomain], ResultT]
) -> ResultT:
    """The first domain's result, holding the others."""

    def labelled(scope: ResolvedDomain) -> ResultT:
        result: ResultT = work(scope)
        warnings = [*scope.warnings, *result.warnings]
        return result.model_copy(update={"domain": scope.name, "warnings": warnings})

    (first, *others), failures = in_each(scopes, labelled)
    return first.model_copy(update={"other_domains": others, "warnings": failures + first.warnings})


def board_for(scope: ResolvedDomain, board: PublishedBoard, domains: int) -> PublishedBoard:
    """A domain is linked to its own category of a published board, never silently to another."""
    if scope.name is None or (board.category and domains == 1):
        return board
    if board.category:
        raise InputError("One --board-category cannot serve several domains. Leave it out.")
    if not board.file.lower().endswith((".json", ".json.gz")) and domains == 1:
        return board
    if scope.published is None:
        raise InputError(
            f"{board.file} has no category that is known to be this domain. Run it alone, and name "
            "one with --board-category."
        )
    return board.model_copy(update={"category": scope.published})
