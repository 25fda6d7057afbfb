"""The kinds of target. A new kind is a `Target` in a file of its own, and a row here.

`--help` reads this module, so it imports no heavy library.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from autoeval.errors import InputError
from data_schemas.targets import MODEL, TABLE, TargetSettings, target_spec

EVERY_KIND = frozenset({"model", "name", "reasoning_tags"})
GENERATED = EVERY_KIND.union(
    {"temperature", "top_p", "max_tokens", "seed", "system_prompt", "revision"}
)
_LOADED = GENERATED.union(
    {"chat_template", "chat_template_args", "lora", "trust_remote_code"},
    {"engine_args", "processor_args"},
)
_SERVED = GENERATED | {"base_url", "api_key_env", "extra_body", "concurrency", "retries", "timeout"}
_DRAWN = frozenset(
    {"model", "name", "seed", "revision", "engine_args", "pipeline_args", "batch_size"}
)


def folder_name(source: str) -> str:
    """Of a folder or a hub repository. A link keeps its own name, wherever it points today."""
    return Path(os.path.abspath(Path(source).expanduser())).name  # noqa: PTH100


class TargetKind(NamedTuple):
    """How a target is written and opened. Its source is what follows the colon.

    Attributes:
        usage: For help and errors.
        opener: "module:name", imported on first use and called with the source and the settings.
        settings: Those that it honours. Changing any other from its default is an error.
        name: From the source, the name of a target that is given none.
        recorded: Its source is a file, which names it. Its opener also gets the `ReadSettings`
            and `open_target`'s `named_by`, and gives a target for each model in the file.
    """

    usage: str
    opener: str
    settings: frozenset[str] = EVERY_KIND
    name: Callable[[str], str] = folder_name
    recorded: bool = False


TARGET_KINDS = {
    "vllm": TargetKind("vllm:MODEL", "autoeval.targets.vllm_engine:VllmTarget", _LOADED),
    "hf": TargetKind(
        "hf:MODEL",
        "autoeval.targets.transformers_model:TransformersTarget",
        _LOADED | {"batch_size"},
    ),
    "api": TargetKind("api:MODEL", "autoeval.targets.server:ServerTarget", _SERVED, name=str),
    "diffusers": TargetKind(
        "diffusers:MODEL", "autoeval.targets.diffusion:DiffusersTarget", _DRAWN
    ),
    "python": TargetKind(
        "python:MODULE:NAME",
        "autoeval.targets.function:FunctionTarget",
        EVERY_KIND | {"system_prompt", "revision", "batch_size"},
        name=lambda source: source.replace(".", ":").rpartition(":")[2],
    ),
    "file": TargetKind("file:PATH", "autoeval.targets.recorded:file_targets", recorded=True),
}

# These are given only in Python, and their source is the object.
OBJECT_KINDS = {
    TABLE: TARGET_KINDS["file"],
    MODEL: TargetKind(
        MODEL,
        "autoeval.targets.in_memory:InMemoryTarget",
        GENERATED | {"chat_template", "chat_template_args", "batch_size"},
    ),
}


def target_usages() -> str:
    *others, last = (kind.usage for kind in TARGET_KINDS.values())
    return f"{', '.join(others)} or {last}"


def target_kind(spec: Any) -> tuple[TargetKind, Any]:
    """The kind and the source of a target such as "hf:MODEL", or of a Python object."""
    prefix, _, source = target_spec(spec).partition(":")
    if prefix in OBJECT_KINDS:
        return OBJECT_KINDS[prefix], spec
    if prefix in TARGET_KINDS and source.strip():
        return TARGET_KINDS[prefix], source if isinstance(spec, str) else spec
    raise InputError(f"{spec!r} is not a target. Write {target_usages()}.")


def settings_taken(spec: Any) -> frozenset[str]:
    return target_kind(spec)[0].settings


def target_name(settings: TargetSettings) -> str | None:
    """What a target is called, without opening it. None if only opening it can tell."""
    kind, source = target_kind(settings.model)
    is_plain = isinstance(source, str) and not (kind.recorded or settings.lora)
    return settings.name or (kind.name(source) if is_plain else None)
