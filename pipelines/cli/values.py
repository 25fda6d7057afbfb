"""From a command's options and its config file to its settings."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from autoeval.errors import InputError
from data_schemas.board import RatingSettings
from data_schemas.domains import Domain
from data_schemas.judges import JudgeSettings
from data_schemas.placement import RankSettings
from data_schemas.reading import ReadSettings
from data_schemas.spend import SpendSettings
from data_schemas.targets import TargetSettings
from pipelines.run.config import SettingsT, merged, read_config, validated

Options = Mapping[str, Any]

_JSON_OPTIONS = (
    "chat_template_args",
    "engine_args",
    "extra_body",
    "processor_args",
    "pipeline_args",
)
_ANSWERING = {"temperature", "top_p", "max_tokens", "seed", "system_prompt", "reasoning_tags"}
_SERVER_OPTIONS = ("base_url", "api_key_env")
_NAMED = re.compile(r"(.+?)=((?:vllm|hf|api|diffusers|file):.+)")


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
    reading = read_settings(options).model_dump(exclude_unset=True)
    return votes, validated(kind, merged(saved, {**values, "reading": reading}))


def read_settings(options: Options) -> ReadSettings:
    """Those of the mapping file, with the options laid over them."""
    values = given(options, ReadSettings)
    if pairs := options["outcome"]:
        values["outcomes"] = dict(_halves("outcome", pair, "=", "VALUE=MEANING") for pair in pairs)
    saved = read_config(options["mapping"])
    if isinstance(saved.get("reading"), dict):  # a whole config
        saved = saved["reading"]
    return validated(ReadSettings, merged(saved, values))


def placement_values(options: dict[str, Any], kind: type[BaseModel]) -> dict[str, Any]:
    lists = {"domains": domain_values(options), "opponents": _opponent_values(options)}
    return given(options | lists, kind) | {
        "rating": rating_values(options),
        "spend": spend_values(options),
        "judge_settings": judge_values(options),
    }


def domain_values(options: Options) -> list[dict[str, Any]]:
    shared = {name: options[name] for name in ("similarity", "embedder")}
    if (shared := given(shared, Domain)) and not options["domain"]:
        raise InputError(f"{_flag(min(shared))} serves --domain like:FILE. Add that.")
    return [{"select": select, **shared} for select in options["domain"] or []]


def _opponent_values(options: Options) -> list[dict[str, Any]]:
    """Opponents answer as the targets do, and an api: one on their server."""
    from autoeval.targets import settings_taken

    opponents = []
    for text in options["opponent"] or []:
        name, model = found.groups() if (found := _NAMED.fullmatch(text)) else (None, text)
        shared = settings_taken(model) & {*_ANSWERING, *_SERVER_OPTIONS}
        values = given({key: options.get(key) for key in shared}, TargetSettings)
        opponents.append({"model": model, "name": name, **values})
    return opponents


def spend_values(options: Options) -> dict[str, Any]:
    values = given(options, SpendSettings)
    for name in values.keys() & {"target_price", "judge_price"}:
        prompt, completion = _halves(name, values[name], ",", "PROMPT,COMPLETION")
        values[name] = {"prompt": prompt, "completion": completion}
    return values


def judge_values(options: Options) -> dict[str, Any]:
    own = {name: options.get(f"judge_{name}") for name in JudgeSettings.model_fields}
    if "base_url" in options and _judge_shares_server(options):
        own |= {name: own[name] or options[name] for name in _SERVER_OPTIONS}
    values = given(own, JudgeSettings)
    if "labels" in values:
        values["labels"] = values["labels"].split(",")
    if "engine_args" in values:
        values["engine_args"] = _json("judge_engine_args", values["engine_args"])
    return values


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

    saved = read_config(options["config"]).get("targets", [])
    targets = validated(RankSettings, {"targets": saved}).targets
    if options["target"]:
        targets = tuple(_like(targets, model, settings_taken(model)) for model in options["target"])
    if not targets:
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
    taken_by_opponents = (opponent.keys() for opponent in _opponent_values(options))
    if unused := values.keys() - used_elsewhere.union(*taken, *taken_by_opponents):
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


def _like(saved: Sequence[TargetSettings], model: str, taken: frozenset[str]) -> TargetSettings:
    """A new target answers as the config's did, so that its score can be set beside theirs."""
    shared = taken & _ANSWERING
    inherited = [target.model_dump(include=set(shared)) for target in saved]
    if any(other != inherited[0] for other in inherited):
        raise InputError(
            f"The config's targets differ in their settings, so {model} cannot follow them. Add it "
            "to the config's [[targets]] instead."
        )
    return TargetSettings.model_validate({"model": model, **(inherited[0] if inherited else {})})


def _judge_shares_server(options: Options) -> bool:
    saved = read_config(options["config"])
    own = options["judge_base_url"] or dict(saved.get("judge_settings") or {}).get("base_url")
    named = options["judge"] or saved.get("judge") or saved.get("judges") or []
    named = named if isinstance(named, list) else [named]
    return any(str(judge).startswith("api:") for judge in named) and not own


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
