"""From settings to a target."""

from collections import Counter
from collections.abc import Sequence

from autoeval.data.readers.names import Names
from autoeval.errors import InputError
from autoeval.targets.target import Target
from data_schemas.reading import ReadSettings
from data_schemas.targets import SETTINGS_TAKEN, TargetKind, TargetSettings


def settings_taken(spec: str) -> frozenset[str]:
    """The names of the settings that a target such as "hf:MODEL" honours."""
    return SETTINGS_TAKEN[_split(spec)[0]]


def check_settings(settings: TargetSettings) -> None:
    kind, _ = _split(settings.model)
    for setting, value in settings.model_dump(exclude_defaults=True).items():
        if setting not in SETTINGS_TAKEN[kind]:
            takers = ", ".join(f"{k}:" for k, taken in SETTINGS_TAKEN.items() if setting in taken)
            raise InputError(
                f"The target {settings.model} cannot honour {setting} = {value!r}, which is for "
                f"{takers} targets. Remove the setting."
            )


def open_target(settings: TargetSettings, reading: ReadSettings | None = None) -> Target:
    """Checks all that can be checked without loading weights or calling a model's server."""
    check_settings(settings)
    kind, source = _split(settings.model)
    # Imported late: each kind brings its own heavy library.
    match kind:
        case "vllm":
            from autoeval.targets.vllm_engine import VllmTarget

            return VllmTarget(source, settings)
        case "hf":
            from autoeval.targets.transformers_model import TransformersTarget

            return TransformersTarget(source, settings)
        case "api":
            from autoeval.targets.server import ServerTarget

            return ServerTarget(source, settings)
        case "diffusers":
            from autoeval.targets.diffusion import DiffusersTarget

            return DiffusersTarget(source, settings)
        case "file":
            from autoeval.targets.image_folder import ImageFolder, image_files
            from autoeval.targets.recorded import RecordedTarget

            if files := image_files(source):
                return ImageFolder(files, settings)
            return RecordedTarget(source, settings, reading)


def open_targets(
    settings: Sequence[TargetSettings], reading: ReadSettings | None = None
) -> list[Target]:
    targets, today = (
        [open_target(one, reading) for one in settings],
        Names(reading or ReadSettings()),
    )
    for target in targets:  # or it would not meet its own early votes
        target.name = today(target.name)
    for name, uses in Counter(target.name for target in targets).items():
        if uses > 1:
            raise InputError(f"{uses} targets are called {name!r}. Give each its own --name.")
    return targets


def _split(spec: str) -> tuple[TargetKind, str]:
    prefix, _, source = spec.partition(":")
    for kind in SETTINGS_TAKEN:
        if prefix == kind and source.strip():
            return kind, source
    raise InputError(
        f"{spec!r} is not a target. Write vllm:MODEL, hf:MODEL, api:MODEL, diffusers:MODEL or "
        "file:PATH."
    )
