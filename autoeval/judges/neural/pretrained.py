"""A reward model from a folder or the hub as a judge, on transformers or on vLLM."""

import polars as pl
from pydantic import JsonValue

from autoeval.data.spool import measured
from autoeval.errors import InputError
from autoeval.judges.base import Judge
from autoeval.judges.neural.prescribed import AS_IT_IS, prescription_for
from autoeval.judges.neural.transformer import TransformerScorer, precision_key
from autoeval.judges.reward import RewardJudge
from autoeval.judges.scorer import Scorer
from autoeval.judges.trained import training_data_of
from autoeval.models.config_checks import check_reward_model
from autoeval.models.vllm_process import engine_key, on_vllm
from autoeval.models.weights import find_weights
from autoeval.runtime.spend import Account
from autoeval.runtime.store import Store
from data_schemas.judges import JudgeSettings


def rm_judge(model: str, settings: JudgeSettings) -> Judge:
    weights = find_weights(model, "config.json", settings.revision)
    # vLLM's hf_overrides can give it more positions than its config does.
    length = None if "hf_overrides" in (settings.engine_args or {}) else settings.max_length
    check_reward_model(model, weights, length, bool(settings.trust_remote_code))
    trained_on = training_data_of(weights)
    # One that was trained here has learnt to read what it is given, whatever it began as.
    prescribed = AS_IT_IS if trained_on.prompts.size else prescription_for(model, weights)
    scorer: Scorer
    if on_vllm(settings):
        from autoeval.judges.neural.vllm_scorer import VllmScorer

        if settings.precision:
            raise InputError("vLLM takes its precision as dtype, in --judge-engine-args. Use that.")
        scorer = VllmScorer(weights, settings, prescribed)
    else:
        scorer = TransformerScorer(
            weights.location,
            revision=weights.commit,
            max_length=settings.max_length,
            precision=settings.precision or "auto",
            trust_remote_code=bool(settings.trust_remote_code),
            prescribed=prescribed,
        )
    identity: dict[str, JsonValue] = {"judge": "rm", "model": weights.version}
    identity |= settings.model_dump(include={"max_length", "engine_args"})
    identity |= precision_key(settings.precision) | engine_key(settings)
    if prescribed != AS_IT_IS:
        identity["prescribed"] = prescribed._asdict()
    kind = RewardJudge if prescribed.takes_system else _WithoutSystem
    judge = kind(f"rm:{model}", scorer, identity, trained_on, raw=True)
    if (advised := prescribed.max_length) and (settings.max_length or 0) > advised:
        judge.cautions.append(
            f"{judge.name} reads up to {settings.max_length:,} tokens, and its authors give it at "
            f"most {advised:,}. Leave --judge-max-length out to follow them."
        )
    return judge


class _WithoutSystem(RewardJudge):
    """Says so when it meets a system message, even if the reward is already stored."""

    def rewards(
        self, table: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        caution = (
            f"The authors of {self.name} advise against system messages, and some conversations "
            "have one. It read each as the start of the user's first message."
        )
        if caution not in self.cautions and measured(table["conversation"], _has_system).any():
            self.cautions.append(caution)
        return super().rewards(table, store, account)


def _has_system(conversations: pl.Series) -> pl.Series:
    return conversations.list.eval(pl.element().struct.field("role") == "system").list.any()
