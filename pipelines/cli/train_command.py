"""`train`."""

from pathlib import Path
from typing import Annotated, Any

import pipelines
from data_schemas.finetune import FineTuneSettings
from data_schemas.training import TrainSettings
from pipelines.cli import options as shared
from pipelines.cli.options import option, taking
from pipelines.cli.printing import show
from pipelines.cli.values import configured, given

_MODEL, _VOTES, _TUNING = "Model", "Votes", "Fine-tuning"


def _tuning(name: str, text: str) -> Any:
    return option(_TUNING, text, (FineTuneSettings, name))


@taking(shared.run, shared.reading)
def train(
    out: Annotated[Path, option(_MODEL, "The folder to save it in.")],
    backbone: Annotated[
        str | None, option(_MODEL, "light, or a transformers model.", (TrainSettings, "backbone"))
    ] = None,
    features: Annotated[
        str | None, option(_MODEL, "A causal language model whose features the light head reads.")
    ] = None,
    arena: shared.Arena = None,
    image_encoder: Annotated[
        str | None, option(_MODEL, "The frozen model through which the light head sees images.")
    ] = None,
    run_code: shared.RunCode = False,
    update: Annotated[str | None, option(_MODEL, "A trained folder to start from.")] = None,
    replay: Annotated[
        float | None,
        option(_MODEL, "Old battles for each new one, in an update.", (TrainSettings, "replay")),
    ] = None,
    reserve: Annotated[
        float | None, option(_VOTES, "Share of prompts not trained on.", (TrainSettings, "reserve"))
    ] = None,
    hold_out_models: Annotated[
        list[str] | None, option(_VOTES, "A model not to train on. Repeatable.", None, "--hold-out")
    ] = None,
    hold_out_newest: Annotated[
        int | None, option(_VOTES, "Do not train on this many of the newest models.")
    ] = None,
    source_weights: Annotated[
        list[float] | None, option(_VOTES, "One for each source of votes.", None, "--weight")
    ] = None,
    half_life_days: Annotated[
        float | None, option(_VOTES, "Days in which a vote's weight halves.", None, "--half-life")
    ] = None,
    frontier_points: Annotated[
        float | None,
        option(_VOTES, "Points behind the best at which a weight halves.", None, "--frontier"),
    ] = None,
    tuning: Annotated[str | None, _tuning("tuning", "full, lora or head.")] = None,
    epochs: Annotated[float | None, _tuning("epochs", "Passes over the votes.")] = None,
    max_steps: Annotated[int | None, option(_TUNING, "Stop after this many steps.")] = None,
    learning_rate: Annotated[float | None, option(_TUNING, "The peak rate.")] = None,
    batch_size: Annotated[int | None, _tuning("batch_size", "Battles a step.")] = None,
    max_length: Annotated[int | None, option(_TUNING, "Tokens read of a conversation.")] = None,
    **options: Any,
) -> None:
    """Train a pointwise reward model on human votes."""
    options |= locals()
    values = given(options, TrainSettings) | {"fine_tune": given(options, FineTuneSettings)}
    votes, settings = configured(TrainSettings, options, values)
    if card := pipelines.train(votes, out, settings):
        show(card, options["as_json"])
