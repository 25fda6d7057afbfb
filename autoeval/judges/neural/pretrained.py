"""A reward model from a folder or the hub as a judge, on transformers or on vLLM."""

from pydantic import JsonValue

from autoeval.errors import InputError
from autoeval.judges.base import Judge
from autoeval.judges.neural.transformer import TransformerScorer, precision_key
from autoeval.judges.reward import RewardJudge
from autoeval.judges.scorer import Scorer
from autoeval.judges.trained import training_data_of
from autoeval.models.weights import find_weights
from data_schemas.judges import JudgeSettings


def rm_judge(model: str, settings: JudgeSettings) -> Judge:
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
    return RewardJudge(f"rm:{model}", scorer, identity, training_data_of(weights), raw=True)
