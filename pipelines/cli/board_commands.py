"""`leaderboard`, `backtest` and `demo`."""

from pathlib import Path
from typing import Annotated

import pipelines
from data_schemas.backtest import BacktestSettings
from data_schemas.board import RatingSettings
from pipelines.cli import options as shared
from pipelines.cli.options import PLACING, given, option, rating_values
from pipelines.cli.printing import show
from pipelines.config import merged, read_config, validated


def leaderboard(
    votes: shared.Votes,
    reweight: shared.Reweight = False,
    arena_exact: shared.ArenaExact = False,
    ci: shared.Ci = None,
    bootstrap_rounds: shared.Rounds = None,
    ties: shared.Ties = None,
    cluster: shared.Cluster = None,
    style_control: shared.StyleControl = False,
    style_features: shared.StyleFeatures = None,
    anchor: shared.AnchorOption = None,
    seed: shared.Seed = None,
    as_json: shared.Json = False,
) -> None:
    """Fit Arena scores with 95% intervals to human votes."""
    show(pipelines.leaderboard(votes, validated(RatingSettings, rating_values(locals()))), as_json)


def backtest(
    votes: shared.Votes,
    judge: shared.JudgeOption = None,
    answers: shared.Answers = None,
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
    min_votes: shared.MinVotes = None,
    enough_votes: shared.EnoughVotes = None,
    reweight: shared.Reweight = False,
    arena_exact: shared.ArenaExact = False,
    ci: shared.Ci = None,
    bootstrap_rounds: shared.Rounds = None,
    ties: shared.Ties = None,
    cluster: shared.Cluster = None,
    style_control: shared.StyleControl = False,
    style_features: shared.StyleFeatures = None,
    anchor: shared.AnchorOption = None,
    out: Annotated[Path | None, option("Options", "Keep the work and the result here.")] = None,
    config: shared.Config = None,
    seed: shared.Seed = None,
    as_json: shared.Json = False,
) -> None:
    """Place known models as if they were new, and compare with their live scores."""
    options = locals()
    values = given(options, BacktestSettings) | {"rating": rating_values(options)}
    settings = validated(BacktestSettings, merged(read_config(config), values))
    show(pipelines.backtest(votes, settings, out), as_json)


def demo(
    out: Annotated[Path | None, option("Options", "Keep the work here, to look at.")] = None,
    as_json: shared.Json = False,
) -> None:
    """Run the whole method on a small example arena, with a real model as the target."""
    show(pipelines.demo(out), as_json)
