"""`rank`, `pack`, `backtest`, `leaderboard` and `demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import pipelines
from data_schemas.backtest import BacktestSettings
from data_schemas.board import PublishedBoard, RatingSettings
from data_schemas.domains import Domain
from data_schemas.placement import PackSettings, RankSettings
from pipelines.cli import options as groups
from pipelines.cli.options import GENERAL, PLACING, Kept, Work, flag, option, taking
from pipelines.cli.printing import show
from pipelines.cli.values import (
    board_values,
    configured,
    domain_values,
    placement_values,
    rating_values,
    read_settings,
    target_values,
)
from pipelines.run.config import validated
from pipelines.run.run_folder import DEFAULT_FOLDER

MultiTurn = Annotated[
    bool, flag(PLACING, "--multi-turn", "Also sample conversations; generate their last turn.")
]


@taking(
    groups.run,
    groups.reading,
    groups.targets,
    groups.placing,
    groups.judging,
    groups.serving,
    groups.spending,
    groups.rating,
    groups.domains,
    groups.published,
)
def rank(
    out: Work = DEFAULT_FOLDER,
    export_prompts: Annotated[
        Path | None, option(GENERAL, "Only write the prompts to this file, to answer elsewhere.")
    ] = None,
    samples: Annotated[
        int | None, option(PLACING, "Battles for each target.", (RankSettings, "samples"))
    ] = None,
    stop_early: Annotated[
        bool,
        flag(PLACING, "--stop-early", "Stop sampling once more would not narrow the interval."),
    ] = False,
    multi_turn: MultiTurn = False,
    max_lost: Annotated[
        float | None,
        option(PLACING, "Give no score if more answers fail.", (RankSettings, "max_lost")),
    ] = None,
    top_k: Annotated[
        int | None, option(PLACING, "For each candidate's P(top k).", (RankSettings, "top_k"))
    ] = None,
    no_text: Annotated[
        bool, flag(GENERAL, "--no-text", "Leave prompts and responses out of the report and JSON.")
    ] = False,
    **options: Any,
) -> None:
    """Give new models an Arena score with an interval, beside the human board."""
    options |= locals()
    values = placement_values(options, RankSettings) | {"targets": target_values(options)}
    if board := board_values(options):
        values["board"] = board
    votes, settings = configured(RankSettings, options, values)
    if export_prompts:
        show(pipelines.export_prompts(votes, export_prompts, settings, out), options["as_json"])
    else:
        run = pipelines.dry_run if options["dry_run"] else pipelines.rank
        show(run(votes, settings, out), options["as_json"])


@taking(
    groups.run,
    groups.reading,
    groups.placing,
    groups.judging,
    groups.serving,
    groups.spending,
    groups.rating,
    groups.domains,
)
def pack(
    out: Annotated[Path, option(GENERAL, "The folder to save the pack in.")],
    work: Work = DEFAULT_FOLDER,
    samples: Annotated[
        int | None, option(PLACING, "Battles kept for targets.", (PackSettings, "samples"))
    ] = None,
    multi_turn: MultiTurn = False,
    **options: Any,
) -> None:
    """Judge the incumbents once, so that `rank PACK` pays only for its targets."""
    options |= locals()
    votes, settings = configured(PackSettings, options, placement_values(options, PackSettings))
    if options["dry_run"]:
        show(pipelines.dry_run(votes, settings, work), options["as_json"])
    else:
        show(pipelines.pack(votes, out, settings, work), options["as_json"])


@taking(
    groups.run,
    groups.reading,
    groups.placing,
    groups.judging,
    groups.serving,
    groups.spending,
    groups.rating,
    groups.domains,
)
def backtest(
    out: Kept = None,
    samples: Annotated[int | None, option(PLACING, "Battles a model. By default, all.")] = None,
    cutoff: Annotated[
        str | None, option(PLACING, "YYYY-MM-DD: place the models first seen after this day.")
    ] = None,
    released: Annotated[
        str | None, option(PLACING, "A file of model and released, for votes without dates.")
    ] = None,
    human_votes: Annotated[
        int | None, option(PLACING, "Also combine each estimate with this many human votes.")
    ] = None,
    **options: Any,
) -> None:
    """Place known models as if they were new, and compare with their live scores."""
    options |= locals()
    values = placement_values(options, BacktestSettings)
    votes, settings = configured(BacktestSettings, options, values)
    run = pipelines.dry_run if options["dry_run"] else pipelines.backtest
    show(run(votes, settings, out), options["as_json"])


@taking(groups.reading, groups.rating, groups.domains, groups.published)
def leaderboard(
    votes: Annotated[list[str], typer.Argument(help=f"{groups.VOTES_HELP}.")],
    seed: groups.Seed = None,
    as_json: groups.Json = False,
    **options: Any,
) -> None:
    """Fit Arena scores with 95% intervals to human votes."""
    settings = validated(RatingSettings, rating_values(options | {"seed": seed}))
    board = validated(PublishedBoard, values) if (values := board_values(options)) else None
    domains = [validated(Domain, domain) for domain in domain_values(options)]
    show(pipelines.leaderboard(votes, settings, board, domains, read_settings(options)), as_json)


def demo(out: Kept = None, as_json: groups.Json = False) -> None:
    """Run the whole method on a small example arena, with a real model as the target."""
    show(pipelines.demo(out), as_json)
