"""`rank`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import pipelines
from autoeval.errors import InputError
from data_schemas.placement import RankSettings
from data_schemas.targets import TargetSettings
from pipelines.cli import options as shared
from pipelines.cli.options import PLACING, flag, given, json_object, option, rating_values
from pipelines.cli.printing import show
from pipelines.config import merged, read_config, validated
from pipelines.run_folder import DEFAULT_FOLDER

_TARGETS = "Targets"
_JSON_OPTIONS = ("chat_template_args", "engine_args", "extra_body")


def _setting(name: str, text: str) -> Any:
    return option(_TARGETS, text, (TargetSettings, name))


def rank(
    votes: shared.Votes,
    target: Annotated[
        list[str] | None,
        option(_TARGETS, "vllm:MODEL, hf:MODEL, api:MODEL or file:PATH. Repeat it for several."),
    ] = None,
    name: Annotated[list[str] | None, option(_TARGETS, "Its name; one for each target.")] = None,
    temperature: Annotated[float | None, _setting("temperature", "0 is greedy.")] = None,
    top_p: Annotated[float | None, _setting("top_p", "Nucleus sampling.")] = None,
    max_tokens: Annotated[int | None, _setting("max_tokens", "The longest answer.")] = None,
    system_prompt: Annotated[str | None, option(_TARGETS, "Put before every prompt.")] = None,
    chat_template: Annotated[str | None, option(_TARGETS, "Jinja text, or a file.")] = None,
    chat_template_args: Annotated[str | None, option(_TARGETS, "JSON for the template.")] = None,
    lora: Annotated[str | None, option(_TARGETS, "An adapter's folder or hub name.")] = None,
    revision: Annotated[str | None, option(_TARGETS, "A hub branch, tag or commit.")] = None,
    engine_args: Annotated[
        str | None, option(_TARGETS, "JSON for vLLM's LLM, or for from_pretrained.")
    ] = None,
    batch_size: Annotated[int | None, _setting("batch_size", "For hf: targets.")] = None,
    trust_remote_code: Annotated[
        bool, flag(_TARGETS, "--trust-remote-code", "Run the model's own Python code.")
    ] = False,
    base_url: Annotated[str | None, option(_TARGETS, "The server of api: targets.")] = None,
    api_key_env: Annotated[str | None, option(_TARGETS, "The variable with its key.")] = None,
    extra_body: Annotated[str | None, option(_TARGETS, "JSON added to each request.")] = None,
    concurrency: Annotated[int | None, _setting("concurrency", "Requests at once.")] = None,
    retries: Annotated[int | None, _setting("retries", "After a passing fault.")] = None,
    timeout: Annotated[float | None, _setting("timeout", "Seconds for a request.")] = None,
    judge: shared.JudgeOption = None,
    answers: shared.Answers = None,
    samples: Annotated[
        int | None, option(PLACING, "Battles for each target.", (RankSettings, "samples"))
    ] = None,
    multi_turn: Annotated[
        bool, flag(PLACING, "--multi-turn", "Also sample conversations; generate their last turn.")
    ] = False,
    max_lost: Annotated[
        float | None,
        option(PLACING, "Give no score if more answers fail.", (RankSettings, "max_lost")),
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
    out: Annotated[
        Path, option("Options", f"Keeps the work, and resumes it. By default, {DEFAULT_FOLDER}.")
    ] = DEFAULT_FOLDER,
    config: shared.Config = None,
    seed: shared.Seed = None,
    as_json: shared.Json = False,
) -> None:
    """Give new models an Arena score with an interval, beside the human board."""
    options, saved = locals(), read_config(config)
    values = given(options, RankSettings) | {"rating": rating_values(options)}
    listed = [{"model": model} for model in target] if target else saved.get("targets")
    values["targets"] = _targets(listed, options)
    show(pipelines.rank(votes, validated(RankSettings, merged(saved, values)), out), as_json)


def _targets(listed: Any, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each target with its name, and those of the options that its kind takes."""
    from autoeval.targets import settings_taken

    if not listed:
        raise InputError("There is no model to rank. Name one with --target, such as hf:MODEL.")
    targets = validated(RankSettings, {"targets": listed}).targets
    values = given(options, TargetSettings)
    names = values.pop("name", [target.name for target in targets])
    if len(names) != len(targets):
        raise InputError(
            f"There are {len(names)} names for {len(targets)} targets. Give one --name for each."
        )
    values |= {key: json_object(key, values[key]) for key in _JSON_OPTIONS if key in values}
    taken = [settings_taken(target.model) for target in targets]
    if unused := values.keys() - {"seed"}.union(*taken):
        raise InputError(
            f"--{min(unused).replace('_', '-')} does not apply to "
            f"{' or '.join(target.model for target in targets)}. Leave it out."
        )
    return [
        merged(
            target.model_dump(exclude_unset=True) | {"name": name},
            {key: value for key, value in values.items() if key in keys},
        )
        for target, name, keys in zip(targets, names, taken, strict=True)
    ]
