"""The kinds of judge. A new kind is a `Judge` in a file of its own, and a row here.

`--help` reads this module, so it imports no heavy library.
"""

from pathlib import Path
from typing import Any, NamedTuple

from autoeval.errors import InputError

_LOADED = frozenset({"revision", "max_length", "trust_remote_code", "engine", "engine_args"})
_SERVED = frozenset({"base_url", "api_key_env", "concurrency", "retries", "timeout", "extra_body"})


class JudgeKind(NamedTuple):
    """How a judge is written and opened.

    Attributes:
        usage: For help and errors. With a colon, the kind takes a source: what follows it.
        opener: "module:name", imported on first use. It is called with whichever of these the
            kind takes, in this order: the source, the `JudgeSettings`, the run's seed.
        settings: Those that it honours. Giving another is an error.
        seeded: Whether it takes the run's seed.
        rubric_only: Those of its settings that it honours only under the readout rubric.
    """

    usage: str
    opener: str
    settings: frozenset[str] = frozenset()
    seeded: bool = False
    rubric_only: frozenset[str] = frozenset()

    def honours(self, readout: str | None) -> frozenset[str]:
        return self.settings if readout == "rubric" else self.settings - self.rubric_only


JUDGE_KINDS = {
    "rm": JudgeKind(
        "rm:MODEL",
        "autoeval.judges.neural.pretrained:rm_judge",
        _LOADED | {"precision"},
    ),
    "dpo": JudgeKind(
        "dpo:MODEL",
        "autoeval.judges.neural.dpo:dpo_judge",
        _LOADED | {"reference", "reference_free"},
    ),
    "llm": JudgeKind(
        "llm:MODEL",
        "autoeval.judges.generative.votes:llm_judge",
        _LOADED | {"readout", "labels", "prompt"},
    ),
    "api": JudgeKind(
        "api:MODEL",
        "autoeval.judges.generative.server:api_judge",
        _SERVED | {"revision", "prompt", "temperature", "max_tokens", "readout", "labels"},
        rubric_only=frozenset({"readout", "labels"}),
    ),
    "python": JudgeKind("python:MODULE:NAME", "autoeval.judges.custom:imported_judge"),
    "length": JudgeKind("length", "autoeval.judges.baselines:LengthJudge"),
    "random": JudgeKind("random", "autoeval.judges.baselines:RandomJudge", seeded=True),
    "column": JudgeKind("column:NAME", "autoeval.judges.baselines:ColumnJudge"),
}

# These two have no prefix.
FOLDER = JudgeKind(
    "a folder written by `autoeval train`",
    "autoeval.judges.trained:trained_judge",
    frozenset({"trust_remote_code", "run_code", "precision"}),
)
OBJECT = JudgeKind("a Python object", "autoeval.judges.custom:object_judge")


def judge_usages() -> str:
    *others, last = (kind.usage for kind in (FOLDER, *JUDGE_KINDS.values()))
    return f"{', '.join(others)}, or {last}"


def judge_kind(spec: Any) -> tuple[JudgeKind, tuple[Any, ...]]:
    """The kind of a name, a folder or a Python object, and its source if it takes one."""
    if not isinstance(spec, str | Path):
        return OBJECT, (spec,)
    prefix, _, source = str(spec).partition(":")
    if kind := JUDGE_KINDS.get(prefix):
        if ":" in kind.usage and source:
            return kind, (source,)
        if ":" not in kind.usage and spec == prefix:
            return kind, ()
    if spec and Path(spec).expanduser().is_dir():
        return FOLDER, (Path(spec).expanduser(),)
    raise InputError(f"{str(spec)!r} is not a judge. Give {judge_usages()}.")
