"""From a command's options and its config file to its settings."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from autoeval.errors import InputError
from data_schemas.board import RatingSettings
from data_schemas.placement import RankSettings
from data_schemas.spend import SpendSettings
from data_schemas.targets import TargetSettings
from pipelines.config import SettingsT, merged, read_config, validated

Options = Mapping[str, Any]

_JSON_OPTIONS = ("chat_template_args", "engine_args", "extra_body")
_SERVER_OPTIONS = ("base_url", "api_key_env")


def given(options: Options, kind: type[BaseModel]) -> dict[str, Any]:
    """The options that were given and have the name of one of the model's fields."""
    return {
        name: value
        for name, value in options.items()
        if name in kind.model_fields and value is not None and value is not False and value != []
    }


def configured(
    kind: type[SettingsT], options: Options, values: Mapping[str, Any]
) -> tuple[list[str], SettingsT]:
    """The votes and the settings: those of the config file, with `values` laid over them."""
    saved = read_config(options["config"])
    listed = saved.pop("votes", None)
    votes = options["votes"] or ([listed] if isinstance(listed, str) else listed)
    if not (isinstance(votes, list) and votes and all(isinstance(name, str) for name in votes)):
        raise InputError("No votes were named. Give a file, a folder, a glob or hf://datasets/...")
    return votes, validated(kind, merged(saved, values))


def placement_values(options: Options, kind: type[BaseModel]) -> dict[str, Any]:
    spend = given(options, SpendSettings)
    for name in spend.keys() & {"target_price", "judge_price"}:
        prompt, completion = _halves(name, spend[name], ",", "PROMPT,COMPLETION")
        spend[name] = {"prompt": prompt, "completion": completion}
    server = {name: options[f"judge_{name}"] for name in (*_SERVER_OPTIONS, "prompt")}
    if _judge_shares_server(options):
        server |= {name: server[name] or options[name] for name in _SERVER_OPTIONS}
    return given(options, kind) | {
        "rating": rating_values(options),
        "spend": spend,
        "judge_server": {name: value for name, value in server.items() if value},
    }


def rating_values(options: Options) -> dict[str, Any]:
    values = given(options, RatingSettings)
    if "style_features" in values:
        values["style_features"] = [name.strip() for name in values["style_features"].split(",")]
        values["style_control"] = True
    if "anchor" in values:
        model, score = _halves("anchor", values["anchor"], "=", "MODEL=SCORE")
        values["anchor"] = {"model": model, "score": score}
    return values


def board_values(options: Options) -> dict[str, Any]:
    aliases = dict(_halves("alias", text, "=", "OURS=THEIRS") for text in options["alias"] or [])
    values = {"file": options["board"], "category": options["board_category"], "aliases": aliases}
    return {name: value for name, value in values.items() if value}


def target_values(options: Options) -> list[dict[str, Any]]:
    """Each target with its name, and those of the options that its kind takes."""
    from autoeval.targets import settings_taken

    listed = [{"model": model} for model in options["target"] or []]
    listed = listed or read_config(options["config"]).get("targets", [])
    if not (targets := validated(RankSettings, {"targets": listed}).targets):
        return []
    values = given(options, TargetSettings)
    names = values.pop("name", [target.name for target in targets])
    if len(names) != len(targets):
        raise InputError(
            f"There are {len(names)} names for {len(targets)} targets. Give one --name for each."
        )
    values |= {key: _json(key, values[key]) for key in _JSON_OPTIONS if key in values}
    taken = [settings_taken(target.model) for target in targets]
    used_elsewhere = {"seed", *(_SERVER_OPTIONS if _judge_shares_server(options) else ())}
    if unused := values.keys() - used_elsewhere.union(*taken):
        raise InputError(
            f"{_flag(min(unused))} does not apply to "
            f"{' or '.join(target.model for target in targets)}. Leave it out."
        )
    return [
        merged(
            target.model_dump(exclude_unset=True) | {"name": name},
            {key: value for key, value in values.items() if key in keys},
        )
        for target, name, keys in zip(targets, names, taken, strict=True)
    ]


def _judge_shares_server(options: Options) -> bool:
    return (options["judge"] or "").startswith("api:") and not options["judge_base_url"]


def _halves(name: str, text: str, separator: str, form: str) -> tuple[str, str]:
    first, found, second = text.rpartition(separator)
    if not found:
        raise InputError(f"{_flag(name)} {text!r} has no {separator!r}. Write {form}.")
    return first, second


def _json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(
            f"{_flag(name)} is not JSON ({error}). Write an object, such as '{{\"key\": 1}}'."
        ) from error


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
