"""From a judge's name, or a Python object, to the judge."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from autoeval.errors import InputError
from autoeval.judges.base import Judge
from autoeval.judges.kinds import JUDGE_KINDS, judge_kind
from autoeval.runtime.keys import refuse_left_out
from data_schemas.judges import JudgeSettings, judge_name


def open_judge(spec: Any, seed: int = 0, settings: JudgeSettings | None = None) -> Judge:
    """Checks all that can be checked without loading weights or calling a server."""
    return open_judges([spec], seed, settings or JudgeSettings())[0]


def open_judges(specs: Sequence[Any], seed: int, settings: JudgeSettings) -> list[Judge]:
    """Each judge gets the settings that its kind takes. One that none takes is an error."""
    refuse_left_out(settings)
    given, readout = settings.model_dump(exclude_none=True), settings.readout
    kinds = [judge_kind(spec) for spec in specs]
    for name in sorted(set(given).difference(*(kind.honours(readout) for kind, _ in kinds))):
        takers = ", ".join(
            f"{key}:" + " (with --readout rubric)" * (name in kind.rubric_only)
            for key, kind in JUDGE_KINDS.items()
            if name in kind.settings
        )
        raise InputError(
            f"The judge {' or '.join(map(judge_name, specs))} cannot honour {name}, which is for "
            f"{takers or 'trained'} judges. Leave it out."
        )
    judges = []
    for kind, arguments in kinds:
        own = JudgeSettings(**{key: given[key] for key in kind.honours(readout) & given.keys()})
        arguments += (own,) if kind.settings else ()
        arguments += (seed,) if kind.seeded else ()
        judges.append(judge := resolve_name(kind.opener)(*arguments))
        if own.trust_remote_code:  # a model's own code may score otherwise than transformers' does
            judge.identity["trust_remote_code"] = True
    return judges
