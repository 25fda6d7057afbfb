"""From settings to a target."""

from collections import Counter
from collections.abc import Callable, Sequence
from pkgutil import resolve_name

from autoeval.data.readers.names import Names
from autoeval.errors import InputError
from autoeval.targets.kinds import TARGET_KINDS, settings_taken, target_kind
from autoeval.targets.target import Target
from data_schemas.reading import ReadSettings
from data_schemas.targets import TargetSettings


def check_settings(settings: TargetSettings) -> None:
    for setting, value in settings.model_dump(exclude_defaults=True).items():
        if setting not in settings_taken(settings.model):
            takers = [f"{key}:" for key, kind in TARGET_KINDS.items() if setting in kind.settings]
            raise InputError(
                f"The target {settings.model} cannot honour {setting} = {value!r}, which is for "
                f"{', '.join(takers)} targets. Remove the setting."
            )


def open_target(settings: TargetSettings, reading: ReadSettings | None = None) -> Target:
    """Checks all that can be checked without loading weights or calling a model's server."""
    check_settings(settings)
    kind, source = target_kind(settings.model)
    opener: Callable[..., Target] = resolve_name(kind.opener)
    return opener(source, settings, reading) if kind.recorded else opener(source, settings)


def open_targets(
    settings: Sequence[TargetSettings], reading: ReadSettings | None = None
) -> list[Target]:
    targets = [open_target(one, reading) for one in settings]
    today = Names(reading or ReadSettings())
    for target in targets:  # or it would not meet its own early votes
        target.name = today(target.name)
    for name, uses in Counter(target.name for target in targets).items():
        if uses > 1:
            raise InputError(f"{uses} targets are called {name!r}. Give each its own --name.")
    return targets
