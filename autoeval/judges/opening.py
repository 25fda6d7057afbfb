"""From a judge's name, or a Python object, to the judge."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from autoeval.errors import InputError
from autoeval.judges.base import Judge
from autoeval.judges.baselines import ColumnJudge, LengthJudge, RandomJudge
from autoeval.judges.custom import custom_judge, import_classifier
from autoeval.judges.neural.transformer import TransformerScorer, precision_key
from autoeval.judges.reward import RewardJudge
from autoeval.judges.scorer import Scorer
from autoeval.judges.trained import TrainedJudge, check_consent, training_data_of
from autoeval.models.weights import find_weights
from data_schemas.judges import JUDGE_SETTINGS_TAKEN, JudgeSettings, judge_name

_PREFIXES = ("rm", "dpo", "llm", "api", "python", "column")


def open_judge(spec: Any, seed: int = 0, settings: JudgeSettings | None = None) -> Judge:
    """Checks all that can be checked without loading weights or calling a server."""
    return open_judges([spec], seed, settings or JudgeSettings())[0]


def open_judges(specs: Sequence[Any], seed: int, settings: JudgeSettings) -> list[Judge]:
    """Each judge gets the settings that its kind takes. One that none takes is an error."""
    given = settings.model_dump(exclude_none=True)
    kinds = [_kind(spec) for spec in specs]
    taken = [JUDGE_SETTINGS_TAKEN.get(kind, frozenset()) for kind, _ in kinds]
    for name in sorted(given.keys() - frozenset().union(*taken)):
        takers = ", ".join(
            f"{kind}:" for kind in _PREFIXES if name in JUDGE_SETTINGS_TAKEN.get(kind, ())
        )
        raise InputError(
            f"The judge {' or '.join(map(judge_name, specs))} cannot honour {name}, which is for "
            f"{takers or 'trained'} judges. Leave it out."
        )
    judges = []
    for (kind, source), keys in zip(kinds, taken, strict=True):
        own = JudgeSettings(**{key: given[key] for key in keys & given.keys()})
        judges.append(judge := _open(kind, source, seed, own))
        if own.trust_remote_code:  # a model's own code may score otherwise than transformers' does
            judge.identity["trust_remote_code"] = True
    return judges


def _kind(spec: Any) -> tuple[str, Any]:
    if not isinstance(spec, str | Path):
        return "object", spec
    kind, _, source = str(spec).partition(":")
    if spec in ("length", "random") or (kind in _PREFIXES and source):
        return kind, source
    if spec and Path(spec).expanduser().is_dir():
        return "folder", Path(spec).expanduser()
    raise InputError(
        f"{str(spec)!r} is not a judge. Give a folder written by `autoeval train`, rm:MODEL, "
        "dpo:MODEL, llm:MODEL, api:MODEL, python:MODULE:NAME, length, random, or column:NAME."
    )


def _open(kind: str, source: Any, seed: int, settings: JudgeSettings) -> Judge:
    # Imported late: each kind brings its own heavy library.
    match kind:
        case "length":
            return LengthJudge()
        case "random":
            return RandomJudge(seed)
        case "column":
            return ColumnJudge(source)
        case "folder":
            judge = TrainedJudge(source, bool(settings.trust_remote_code), settings.precision)
            check_consent(judge, settings.run_code)
            return judge
        case "rm":
            return _reward_model(source, settings)
        case "dpo":
            from autoeval.judges.neural.dpo import dpo_judge

            return dpo_judge(source, settings)
        case "llm":
            from autoeval.judges.generative.readout import GenerativeJudge
            from autoeval.models.causal import CausalModel

            causal = CausalModel(
                source, settings.revision, trust_remote_code=bool(settings.trust_remote_code)
            )
            return _from_object(source, GenerativeJudge(causal, settings))
        case "api":
            from autoeval.judges.generative.server import ServerJudge

            return ServerJudge(source, settings)
        case "python":
            return _from_object(f"python:{source}", import_classifier(source))
    return _from_object(judge_name(source), source)


def _from_object(name: str, given: Any) -> Judge:
    if not callable(given):
        from autoeval.judges.generative.readout import GenerativeJudge
        from autoeval.judges.generative.votes import as_judge

        if isinstance(given, GenerativeJudge):
            return as_judge(given)
    return custom_judge(name, given)


def _reward_model(model: str, settings: JudgeSettings) -> Judge:
    weights = find_weights(model, "config.json", settings.revision)
    scorer: Scorer
    if settings.engine == "vllm":
        from autoeval.judges.neural.vllm_scorer import VllmScorer

        if settings.precision:
            raise InputError("vLLM takes its precision as dtype, in --judge-engine-args. Use that.")
        scorer = VllmScorer(weights, settings)
    elif settings.engine_args:
        raise InputError("A judge's engine_args are for vLLM. Add --judge-engine vllm.")
    else:
        scorer = TransformerScorer(
            weights.location,
            revision=weights.commit,
            max_length=settings.max_length,
            precision=settings.precision or "auto",
            trust_remote_code=bool(settings.trust_remote_code),
        )
    identity: dict[str, JsonValue] = {"judge": "rm", "model": weights.version}
    identity |= settings.model_dump(include={"max_length", "engine_args"})
    identity |= precision_key(settings.precision)
    if settings.engine == "vllm":  # its rewards differ in the last digits, and in where it cuts
        identity["engine"] = "vllm"
    return RewardJudge(
        f"rm:{model}", scorer, identity, training_data_of(weights), costly=True, raw=True
    )
