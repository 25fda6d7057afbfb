"""`leaderboard`: the board of the human votes."""

from collections.abc import Sequence

from autoeval.boards.board import leaderboard as fit_leaderboard, needs_text, ranked
from autoeval.boards.clusters import wants_clusters
from autoeval.data.readers import Reader, Sources, load_votes
from autoeval.method.domains import ResolvedDomain, files_of, resolve_domains, taggers
from autoeval.runtime.store import Store, cache_path
from data_schemas.board import Leaderboard, PublishedBoard, RatingSettings
from data_schemas.domains import Domain
from data_schemas.placement import PlacementSettings
from data_schemas.reading import ReadSettings
from pipelines.run.config import validated
from pipelines.run.domain_runs import board_for, over_domains


def leaderboard(
    votes: Sources,
    settings: RatingSettings | None = None,
    board: PublishedBoard | None = None,
    domains: Sequence[str | Domain] = (),
    reading: ReadSettings | None = None,
) -> Leaderboard:
    """Arena scores with 95% intervals, on the scale of a published `board` if one is given.

    Responses are read only if the settings or the domains need it.
    """
    rating, asked = settings or RatingSettings(), validated(PlacementSettings, {"domains": domains})
    embeds = bool(files_of(asked.domains))
    text = embeds or needs_text(rating)
    reader = Reader(reading)
    tags, prompts = taggers(asked.domains), wants_clusters(rating)
    battles = load_votes(votes, reader, text=text, tags=tags, lean=True, prompts=prompts).table()
    with Store(cache_path() if embeds else None) as store:
        found = resolve_domains(asked.domains, battles, battles.clear(), asked.min_votes, store)

    def fit(domain: ResolvedDomain) -> Leaderboard:
        human = fit_leaderboard(domain.votes_in(battles), rating)
        return _linked(human, board_for(domain, board, len(found))) if board else human

    result = over_domains(found, fit)
    return result.model_copy(update={"warnings": reader.warnings + result.warnings})


def _linked(human: Leaderboard, board: PublishedBoard) -> Leaderboard:
    from autoeval.boards.published import Link

    link = Link.between(human, board)
    rows = ranked([link.row(row) for row in human.models])
    return human.model_copy(
        update={"models": rows, "link": link.report, "warnings": human.warnings + link.warnings}
    )
