"""From a command's options and its config file to its settings."""

import re
from collections.abc import Sequence
from typing import Any

from autoeval.errors import NO_VOTES, InputError
from autoeval.targets.kinds import TARGET_KINDS, settings_taken
from data_schemas.board import PublishedBoard, RatingSettings
from data_schemas.comparison import CompareSettings
from data_schemas.domains import Domain
from data_schemas.finetune import FineTuneSettings
from data_schemas.judges import JudgeSettings
from data_schemas.placement import RankSettings
from data_schemas.reading import ReadSettings
from data_schemas.spend import SpendSettings
from data_schemas.targets import TargetSettings
from pipelines.cli.deriving import Given
from pipelines.cli.options import SERVER_SETTINGS, SERVERS, TARGETS, BaselineSettings, SettingsFiles
from pipelines.run.config import SettingsT, merged, read_config, validated

Values = dict[str, Any]

_ANSWERING = {"temperature", "top_p", "max_tokens", "seed", "system_prompt", "reasoning_tags"}
_ITS_OWN = {"model", "name", "revision", "lora", "seed"}  # what a target differs from a baseline by


def configured(
    kind: type[SettingsT], votes: list[str] | None, given: Given
) -> tuple[list[str], SettingsT]:
    """The votes and the settings: those of the config file, with the options laid over them."""
    saved = read_config(given[SettingsFiles].get("config"))
    own = given[kind]
    seed = {"seed": own["seed"]} if "seed" in own else {}  # also the board's and every target's
    judge_server = _shared_server(given, saved, own.get("judge") or own.get("judges"))
    opponents = [_opponent(text, seed | given[TargetSettings]) for text in own.get("opponents", [])]
    tables: Values = {
        "judge_settings": given[JudgeSettings] | judge_server,
        "domains": domain_values(given) or None,
        "opponents": opponents or None,
        "rating": seed | rating_values(given),
        "spend": given[SpendSettings],
        "board": board_values(given) or given[PublishedBoard].get("file"),  # refused if empty
        "fine_tune": given[FineTuneSettings],
    }
    if "targets" in kind.model_fields:
        used_elsewhere = set(judge_server).union(*opponents)
        if "baseline" in kind.model_fields and (baseline := _baseline(given, saved, seed)):
            tables["baseline"] = baseline
            used_elsewhere |= _shared_with(baseline["model"], given)
        tables["targets"] = _targets(given[TargetSettings], saved, seed, used_elsewhere)

    listed = saved.pop("votes", None)
    votes = votes or ([listed] if isinstance(listed, str) else listed)
    has_board = bool(given[PublishedBoard].get("file") or saved.get("board"))
    if not votes and has_board:
        votes = []
    elif not (isinstance(votes, list) and votes and all(isinstance(name, str) for name in votes)):
        raise InputError(NO_VOTES)
    if "signal_aliases" in kind.model_fields:
        tables["signal_aliases"] = given[PublishedBoard].get("aliases")
        if not has_board and given[PublishedBoard].keys() == {"aliases"}:
            del tables["board"]
    tables["reading"] = read_settings(given).model_dump(exclude_unset=True)
    tables = {name: tables[name] for name in kind.model_fields if tables.get(name) is not None}
    return votes, validated(kind, merged(saved, own | tables))


def read_settings(given: Given) -> ReadSettings:
    """Those of the mapping file, with the options laid over them."""
    saved = read_config(given[SettingsFiles].get("mapping"))
    if isinstance(saved.get("reading"), dict):  # a whole config
        saved = saved["reading"]
    return validated(ReadSettings, merged(saved, given[ReadSettings]))


def domain_values(given: Given) -> list[Values]:
    shared = dict(given[Domain])
    selected = shared.pop("select", [])
    if shared and not selected:
        raise InputError(f"--{min(shared)} serves --domain like:FILE. Add that.")
    return [{"select": select, **shared} for select in selected]


def rating_values(given: Given) -> Values:
    values = given[RatingSettings]
    return values | {"style_control": True} if "style_features" in values else values


def board_values(given: Given) -> Values:
    return {name: value for name, value in given[PublishedBoard].items() if value}


def _shared_server(given: Given, saved: Values, named: str | list[str] | None) -> Values:
    """An api: judge without a server of its own is on that of the targets."""
    own, shared = given[JudgeSettings], given[TargetSettings]
    judges = named or saved.get("judge") or saved.get("judges") or []
    judges = judges if isinstance(judges, list) else [judges]
    judges = judges if named else [*judges, *saved.get("other_judges", ())]
    url = own.get("base_url") or dict(saved.get("judge_settings") or {}).get("base_url")
    if url or not any(str(judge).startswith("api:") for judge in judges):
        return {}
    # Taken out of its own, so that an empty one, as from an unset variable, counts as not given.
    server = {name: own.pop(name, None) or shared.get(name) for name in SERVER_SETTINGS}
    return {name: value for name, value in server.items() if value is not None}


def _opponent(text: str, values: Values) -> Values:
    """It answers as the targets do, and an api: one on their server."""
    found = re.fullmatch(rf"(.+?)=((?:{'|'.join(TARGET_KINDS)}):.+)", text)
    name, model = found.groups() if found else (None, text)
    shared = settings_taken(model) & {*_ANSWERING, *SERVER_SETTINGS} & values.keys()
    return {"model": model, "name": name} | {key: values[key] for key in shared}


def _baseline(given: Given, saved: Values, seed: Values) -> Values | None:
    """It answers as the targets do, but for the options of its own."""
    own, kept = dict(given[BaselineSettings]), saved.pop("baseline", None)
    before = validated(CompareSettings, {"baseline": kept}).baseline
    if "model" in own:
        targets = validated(RankSettings, {"targets": saved.get("targets", [])}).targets
        before = _like([before] if before else targets[:1], own["model"])
    if before is None:
        return None
    shared = _shared_with(before.model, given) & given[TargetSettings].keys()
    taken = {key: given[TargetSettings][key] for key in shared}
    seed = seed if "seed" in settings_taken(before.model) else {}
    return merged(before.model_dump(exclude_unset=True), seed | taken | own)


def _shared_with(baseline: str, given: Given) -> frozenset[str]:
    """On a server of its own, it gets nothing that is meant for the targets' server."""
    own = given[BaselineSettings].keys()
    theirs = {"api_key_env", "extra_body"} if "base_url" in own else set()
    return settings_taken(baseline) - _ITS_OWN - own - theirs


def _targets(given: Values, saved: Values, seed: Values, used_elsewhere: set[str]) -> list[Values]:
    """Each target with its name, and those of the options that its kind takes."""
    values = dict(given)
    targets = validated(RankSettings, {"targets": saved.get("targets", [])}).targets
    if models := values.pop("model", None):
        targets = tuple(_like(targets, model) for model in models)
    if not targets:
        return []
    names = values.pop("name", [target.name for target in targets])
    if len(names) != len(targets):
        raise InputError(
            f"There are {len(names)} names for {len(targets)} targets. Give one --name for each."
        )
    taken = [settings_taken(target.model) for target in targets]
    if unused := values.keys() - used_elsewhere.union(*taken):
        flags = {option.setting: option.flag for option in (*TARGETS, *SERVERS)}
        raise InputError(
            f"{flags[min(unused)]} does not apply to "
            f"{' or '.join(target.model for target in targets)}. Leave it out."
        )
    return [
        merged(
            target.model_dump(exclude_unset=True) | {"name": name},
            {key: value for key, value in (seed | values).items() if key in keys},
        )
        for target, name, keys in zip(targets, names, taken, strict=True)
    ]


def _like(saved: Sequence[TargetSettings], model: str) -> TargetSettings:
    """A new target answers as the config's did, so that its score can be set beside theirs."""
    shared = _ANSWERING & settings_taken(model)
    inherited = [target.model_dump(include=shared) for target in saved]
    if any(other != inherited[0] for other in inherited):
        raise InputError(
            f"The config's targets differ in their settings, so {model} cannot follow them. Add it "
            "to the config's [[targets]] instead."
        )
    chosen = saved[0].model_dump(include=shared, exclude_unset=True) if saved else {}
    return TargetSettings.model_validate({"model": model, **chosen})
