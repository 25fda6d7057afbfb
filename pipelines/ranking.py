"""`rank`: new models on the human board."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from autoeval.board import fit_board
from autoeval.conversations import as_chat
from autoeval.duels import contexts_of
from autoeval.errors import InputError
from autoeval.files import write_bytes, write_record, write_table
from autoeval.published import Link
from autoeval.rank import plan_target, rank_target
from autoeval.readers.returned import ID_PREFIX
from autoeval.shortlist import shortlist
from autoeval.spend import Meter
from autoeval.targets import Target, open_target
from autoeval.version import VERSION
from data_schemas.placement import PromptExport, Ranking, RankSettings
from data_schemas.spend import DryRun
from pipelines.config import write_config
from pipelines.packing import open_source
from pipelines.ranking_results import (
    board_rows,
    shortlist_warnings,
    target_report,
    target_warnings,
    votes_table,
)
from pipelines.run_folder import DEFAULT_FOLDER, run_store

RANKING_FILE = "ranking.json"
VOTES_FILE = "soft-votes.parquet"


def rank(
    votes: Sequence[str | Path], settings: RankSettings, out: str | Path = DEFAULT_FOLDER
) -> Ranking:
    """Places each target on the board of the human votes, or on that of a pack.

    Every response, reward and vote is kept in `out`, and a call that was cut short goes on from
    there.
    """
    out, targets, meter = Path(out), _open_targets(settings), Meter(settings.spend)
    source, settings = open_source(votes, settings)
    settings = settings.model_copy(update={"targets": tuple(t.settings for t in targets)})
    link = Link.between(source.human, settings.board) if settings.board else None
    board = fit_board(source.votes, settings.rating.model_copy(update={"ci": "sandwich"}))
    with run_store(out) as store:
        write_config(votes, settings, out / "rank.toml")
        results = [
            rank_target(
                target, source.pack_for(target.name, store, meter), board, settings, store, meter
            )
            for target in targets
        ]
        placements = {result.target.name: result.placement for result in results}
        compared = shortlist(placements, link.line if link else None, settings.top_k)
        warnings = [
            text for result in results for text in target_warnings(result, source.trained_on, link)
        ]
        ranking = Ranking(
            models=board_rows(source.human, results, link),
            targets=[target_report(result, link, settings.no_text) for result in results],
            shortlist=compared,
            link=link.report if link else None,
            usage=meter.usage(),
            votes=[str(name) for name in votes],
            settings=settings,
            autoeval_version=VERSION,
            warnings=list(
                dict.fromkeys(
                    [
                        *source.warnings,
                        *(link.warnings if link else []),
                        *warnings,
                        *shortlist_warnings(compared, results),
                    ]
                )
            ),
        )
        provenance = ranking.model_dump_json(
            include={"targets", "votes", "settings", "autoeval_version"}
        )
        write_table(
            pl.concat(map(votes_table, results), how="diagonal"), out / VOTES_FILE, provenance
        )
        write_record(ranking, out / RANKING_FILE)
    return ranking


def plan_rank(votes: Sequence[str | Path], settings: RankSettings, out: str | Path) -> DryRun:
    targets, meter = _open_targets(settings), Meter(settings.spend)
    source, settings = open_source(votes, settings)
    with run_store(Path(out)) as store:
        for target in targets:
            pack = source.pack_for(target.name, store, meter, dry_run=True)
            plan_target(target, pack, settings, store, meter)
    return DryRun(usage=meter.usage(), warnings=source.warnings)


def export_prompts(
    votes: Sequence[str | Path],
    file: str | Path,
    settings: RankSettings | None = None,
    out: str | Path = DEFAULT_FOLDER,
) -> PromptExport:
    """Writes the prompts that `rank` would ask with these settings, as JSON Lines."""
    source, settings = open_source(votes, settings or RankSettings())
    with run_store(Path(out)) as store:
        write_config(votes, settings, Path(out) / "rank.toml")
        pack = source.pack_for(None, store, Meter(), dry_run=True)
    chats = {key: as_chat(turns) for key, turns in contexts_of(pack.battles.head(settings.samples))}
    rows = [
        {"prompt_id": ID_PREFIX + key, "prompt": chat[-1]["content"], "messages": chat}
        for key, chat in chats.items()
    ]
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    if (file := Path(file)).exists() and not (file.is_file() and file.read_bytes() == content):
        raise InputError(f"{file} exists, and may hold answers. Name a new file for the prompts.")
    write_bytes(content, file)
    return PromptExport(file=str(file), prompts=len(rows), warnings=source.warnings)


def _open_targets(settings: RankSettings) -> list[Target]:
    if not settings.targets:
        raise InputError("There is no model to rank. Name one with --target, such as hf:MODEL.")
    targets = [open_target(target) for target in settings.targets]
    name, uses = Counter(target.name for target in targets).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{uses} targets are called {name!r}. Give each its own --name.")
    return targets
