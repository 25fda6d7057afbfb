"""From settings to a target."""

from collections import Counter
from collections.abc import Sequence
from pkgutil import resolve_name

from autoeval.data.readers.names import Names
from autoeval.errors import InputError, listed
from autoeval.runtime.keys import refuse_left_out
from autoeval.targets.kinds import OBJECT_KINDS, TARGET_KINDS, settings_taken, target_kind
from autoeval.targets.target import Target
from data_schemas.keys import without_keys
from data_schemas.reading import ReadSettings
from data_schemas.targets import TargetSettings, target_spec


def check_settings(settings: TargetSettings) -> None:
    refuse_left_out(settings)
    for setting, value in settings.model_dump(exclude_defaults=True).items():
        if setting not in settings_taken(settings.model):
            (shown,) = without_keys({setting: value}).values()
            takers = [f"{key}:" for key, kind in TARGET_KINDS.items() if setting in kind.settings]
            raise InputError(
                f"The target {target_spec(settings.model)} cannot honour {setting} = {shown!r}, "
                f"which is for {', '.join(takers)} targets. Remove the setting."
            )


def open_target(settings: TargetSettings, reading: ReadSettings | None = None) -> Target:
    """Checks all that can be checked without loading weights or calling a model's server."""
    first, *others = targets = _opened(settings, reading)
    if others:
        raise InputError(
            f"{first.settings.model.removeprefix('file:')} holds the answers of {len(targets)} "
            f"models, and no name was given. Pick one with --name: "
            f"{listed([target.name for target in targets])}.",
            setting="name",
        )
    return first


def open_targets(
    settings: Sequence[TargetSettings], reading: ReadSettings | None = None
) -> list[Target]:
    """A file of several models' answers gives a target for each, unless a name picks one."""
    targets = [target for one in settings for target in _opened(one, reading)]
    today = Names(reading or ReadSettings())
    for target in targets:  # or it would not meet its own early votes
        target.name = today(target.name)
    for name, uses in Counter(target.name for target in targets).items():
        if uses > 1:
            raise InputError(f"{uses} targets are called {name!r}. Give each its own --name.")
    return targets


def _opened(settings: TargetSettings, reading: ReadSettings | None) -> list[Target]:
    check_settings(settings)
    kind, source = target_kind(settings.model)
    if isinstance(source, str) and settings.model in OBJECT_KINDS:
        raise InputError(
            f"The target {source} was given in Python, and was not saved. Name its file or folder."
        )
    opener = resolve_name(kind.opener)
    settings = settings.model_copy(update={"model": target_spec(settings.model)})
    return opener(source, settings, reading) if kind.recorded else [opener(source, settings)]
