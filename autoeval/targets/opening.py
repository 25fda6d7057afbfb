"""From settings to a target."""

from collections import Counter
from collections.abc import Sequence
from pkgutil import resolve_name

from autoeval.data.readers.names import Names
from autoeval.errors import InputError
from autoeval.runtime.keys import refuse_left_out
from autoeval.targets.kinds import OBJECT_KINDS, TARGET_KINDS, settings_taken, target_kind
from autoeval.targets.target import Target, unpicked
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


def open_target(
    settings: TargetSettings, reading: ReadSettings | None = None, named_by: str = "name"
) -> Target:
    """Checks all that can be checked without loading weights or calling a model's server.

    `named_by` is the setting that picks one model of a file, as a config names it.
    """
    first, *others = targets = _opened(settings, reading, named_by)
    if others:
        file, names = first.settings.model.removeprefix("file:"), [one.name for one in targets]
        raise unpicked(file, names, "no name was given", named_by)
    return first


def open_targets(
    settings: Sequence[TargetSettings], reading: ReadSettings | None = None
) -> list[Target]:
    """A file of several models' answers gives a target for each, unless a name picks one."""
    targets = [target for one in settings for target in _opened(one, reading, "name")]
    today = Names(reading or ReadSettings())
    for target in targets:  # or it would not meet its own early votes
        target.name = today(target.name)
    for name, uses in Counter(target.name for target in targets).items():
        if uses > 1:
            raise InputError(f"{uses} targets are called {name!r}. Give each its own --name.")
    return targets


def _opened(settings: TargetSettings, reading: ReadSettings | None, named_by: str) -> list[Target]:
    check_settings(settings)
    kind, source = target_kind(settings.model)
    if isinstance(source, str) and settings.model in OBJECT_KINDS:
        raise InputError(
            f"The target {source} was given in Python, and was not saved. Name its file or folder."
        )
    opener = resolve_name(kind.opener)
    settings = settings.model_copy(update={"model": target_spec(settings.model)})
    if not kind.recorded:
        return [opener(source, settings)]
    targets: list[Target] = opener(source, settings, reading, named_by)
    return targets
