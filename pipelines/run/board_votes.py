"""The votes of a board alone, read without holding their text."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from autoeval.boards.audit import Audit
from autoeval.boards.board import leaderboard, needs_text
from autoeval.boards.clusters import clusters_by_text, wants_clusters
from autoeval.boards.self_naming import with_self_naming
from autoeval.data.battles import without_text
from autoeval.data.readers import Reader, Sources, load_votes
from autoeval.data.style import with_known_style
from autoeval.method.domains import ResolvedDomain, files_of, resolve_domains, taggers
from autoeval.runtime.store import Store, cache_path
from data_schemas.board import Leaderboard, RatingSettings
from data_schemas.domains import Domain
from data_schemas.placement import PlacementSettings
from data_schemas.reading import ReadSettings
from pipelines.run.config import validated


class BoardVotes(NamedTuple):
    battles: pl.DataFrame
    domains: list[ResolvedDomain]
    warnings: list[str]
    audit: Audit

    def board(self, domain: ResolvedDomain, rating: RatingSettings) -> Leaderboard:
        battles = domain.votes_in(self.battles)
        board = leaderboard(battles, rating)
        audit, warnings = self.audit.of(battles, rating)
        return board.model_copy(update={"audit": audit, "warnings": board.warnings + warnings})


def board_votes(
    votes: Sources, rating: RatingSettings, domains: Sequence[str | Domain], reading: ReadSettings
) -> BoardVotes:
    read = _read(votes, rating, domains, reading, hashed=True)
    # A seed's draws follow the order of the clusters, which hashes do not keep from run to run.
    if rating.ci == "bootstrap" and read.battles.schema.get("prompt_label") == pl.UInt64:
        tables = (domain.votes_in(read.battles) for domain in read.domains)
        if any(clusters_by_text(battles, rating) for battles in tables):
            return _read(votes, rating, domains, reading, hashed=False)
    return read


def _read(
    votes: Sources,
    rating: RatingSettings,
    domains: Sequence[str | Domain],
    reading: ReadSettings,
    *,
    hashed: bool,
) -> BoardVotes:
    asked = validated(PlacementSettings, {"domains": domains, "reading": reading})
    embeds = bool(files_of(asked.domains))
    text = embeds or needs_text(rating)
    reader = Reader(reading)
    tags, prompts = taggers(asked.domains), wants_clusters(rating)
    measure = partial(_measured, style=rating.style_control, keeps_text=embeds)
    loaded = load_votes(
        votes,
        reader,
        text=text,
        tags=tags,
        lean=True,
        prompts=prompts,
        hashed=hashed,
        measure=measure,
    )
    battles = loaded.table()
    with Store(cache_path() if embeds else None) as store:
        found = resolve_domains(asked, battles, battles.clear(), store)
    return BoardVotes(battles, found, reader.warnings, Audit(battles, loaded))


def _measured(chunk: pl.DataFrame, *, style: bool, keeps_text: bool) -> pl.DataFrame:
    chunk = with_self_naming(with_known_style(chunk) if style else chunk)
    return chunk if keeps_text else without_text(chunk)
