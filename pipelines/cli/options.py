"""The options that several commands share, and how options become settings.

An option that is not given is None or False, so each default stays in its settings model.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from autoeval.errors import InputError
from data_schemas.board import RatingSettings
from data_schemas.placement import PlacementSettings


def option(
    panel: str, text: str, default: tuple[type[BaseModel], str] | None = None, *names: str
) -> Any:
    shown = str(default[0].model_fields[default[1]].default) if default else False
    return typer.Option(*names, help=text, show_default=shown, rich_help_panel=panel)


def flag(panel: str, name: str, text: str) -> Any:
    return option(panel, text, None, name)


Votes = Annotated[
    list[str], typer.Argument(help="Files, folders, globs or hf://datasets/... of human votes.")
]
Json = Annotated[bool, flag("Options", "--json", "Print the result as JSON.")]
Config = Annotated[Path | None, option("Options", "A TOML file of settings. Options override it.")]
Seed = Annotated[
    int | None, option("Options", "Fixes every random choice.", (RatingSettings, "seed"))
]

_BOARD = "Board"
Reweight = Annotated[bool, flag(_BOARD, "--reweight", "Weigh every pair of models alike.")]
ArenaExact = Annotated[
    bool, flag(_BOARD, "--arena-exact", "Arena's own formulas, quirks included.")
]
Ci = Annotated[str | None, option(_BOARD, "sandwich or bootstrap.", (RatingSettings, "ci"))]
Rounds = Annotated[int | None, option(_BOARD, "Resamples.", (RatingSettings, "bootstrap_rounds"))]
Ties = Annotated[str | None, option(_BOARD, "half or drop.", (RatingSettings, "ties"))]
Cluster = Annotated[
    str | None,
    option(_BOARD, "auto (by prompt_id), prompt (by text) or none.", (RatingSettings, "cluster")),
]
StyleControl = Annotated[bool, flag(_BOARD, "--style-control", "Take out length and markdown.")]
StyleFeatures = Annotated[
    str | None, option(_BOARD, "Control only for these of length,headers,bold,lists.")
]
AnchorOption = Annotated[str | None, option(_BOARD, "MODEL=SCORE: shifts every score to fit.")]

PLACING = "Placing"
JudgeOption = Annotated[
    str | None,
    option(
        PLACING,
        "A trained folder, length or random; for a backtest also column:NAME. Without one, the "
        "light reward model is trained on the votes.",
    ),
]
Answers = Annotated[
    str | None, option(PLACING, "The incumbents' responses, for votes that have no text.")
]
MinVotes = Annotated[
    int | None,
    option(
        PLACING, "Votes that a model needs to be calibrated on.", (PlacementSettings, "min_votes")
    ),
]
EnoughVotes = Annotated[
    int | None,
    option(PLACING, "Human votes that replace the judge.", (PlacementSettings, "enough_votes")),
]


def given(options: Mapping[str, Any], kind: type[BaseModel]) -> dict[str, Any]:
    """The options that were given and have the name of one of the model's fields."""
    return {
        name: value
        for name, value in options.items()
        if name in kind.model_fields and value is not None and value is not False and value != []
    }


def rating_values(options: Mapping[str, Any]) -> dict[str, Any]:
    values = given(options, RatingSettings)
    if "style_features" in values:
        values["style_features"] = [name.strip() for name in values["style_features"].split(",")]
        values["style_control"] = True
    if "anchor" in values:
        model, equals, score = values["anchor"].rpartition("=")
        if not equals:
            raise InputError(f"--anchor {score!r} has no score. Write MODEL=SCORE.")
        values["anchor"] = {"model": model, "score": score}
    return values


def json_object(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        flag_name = "--" + name.replace("_", "-")
        raise InputError(
            f"{flag_name} is not JSON ({error}). Write an object, such as '{{\"key\": 1}}'."
        ) from error
