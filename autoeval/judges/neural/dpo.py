"""The implicit reward of a policy trained with DPO (Rafailov et al., 2023).

    reward = sum over the response's tokens of  ln p_policy(token) - ln p_reference(token)

DPO's beta only scales it, and the scale is fitted to human votes anyway.
"""

from collections.abc import Sequence

import numpy as np

from autoeval.errors import InputError
from autoeval.judges.reward import RewardJudge
from autoeval.judges.scorer import Scorer, Scores
from autoeval.models.causal import CausalModel
from autoeval.models.vllm_causal import open_causal
from autoeval.models.vllm_process import engine_key
from data_schemas.judges import JudgeSettings, ReferenceFree
from data_schemas.messages import Conversation

# vLLM sets no memory aside for the logits of a whole prompt, so it gets less, and short passes.
_GPU_SHARE, _TOKENS_A_PASS = 0.8, 2048


def dpo_judge(model: str, settings: JudgeSettings) -> RewardJudge:
    if (settings.reference is None) == (settings.reference_free is None):
        raise InputError(
            f"dpo:{model} needs the model that its training started from, and a guess would give "
            "wrong rewards. Give either --reference MODEL, or --reference-free sum, avg or norm."
        )
    share = _GPU_SHARE / (2 if settings.reference else 1)
    room = {"gpu_memory_utilization": share, "max_num_batched_tokens": _TOKENS_A_PASS}
    policy = open_causal(model, settings.revision, settings, **room)
    reference = None
    if settings.reference:
        reference = open_causal(settings.reference, None, settings, **room)
    scorer = ImplicitReward(
        policy, reference or settings.reference_free or "sum", settings.max_length
    )
    identity = {
        "judge": "dpo",
        "model": policy.version,
        "reference": reference.version if reference else settings.reference_free,
        "max_length": scorer.encoder.max_length,
        **engine_key(settings),
    }
    judge = RewardJudge(f"dpo:{model}", scorer, identity, raw=True)
    if reference is None:
        judge.cautions.append(
            f"dpo:{model} has no reference, so its reward is only how likely it finds an answer. "
            "That is not the reward that DPO trained, and it depends heavily on length."
        )
    return judge


class ImplicitReward(Scorer):
    def __init__(
        self, policy: CausalModel, against: CausalModel | ReferenceFree, max_length: int | None
    ) -> None:
        self._policy, self._against, self.gpus = policy, against, policy.gpus
        self.encoder = policy.encoder(max_length)
        if isinstance(against, CausalModel):
            against.expect(self.encoder.max_length)
            if against.version == policy.version:
                raise InputError(
                    f"{policy.name} is its own reference, so every reward would be 0. Name the "
                    "model that its training started from."
                )
            if against.tokenizer.get_vocab() != policy.tokenizer.get_vocab():
                raise InputError(
                    f"{against.name} has another vocabulary than {policy.name}, so it is not its "
                    "reference. Name the model that its training started from."
                )

    def score(self, conversations: Sequence[Conversation]) -> Scores:
        encoded = [self.encoder.encode_response(one) for one in conversations]
        sequences, starts = [inputs.ids for inputs, _ in encoded], [start for _, start in encoded]
        log_ps = self._policy.response_log_probabilities(sequences, starts)
        match self._against:
            case CausalModel():
                theirs = self._against.response_log_probabilities(sequences, starts)
                rewards = [(own - other).sum() for own, other in zip(log_ps, theirs, strict=True)]
            case "sum":
                rewards = [log_p.sum() for log_p in log_ps]
            case "avg":
                rewards = [log_p.mean() for log_p in log_ps]
            case "norm":
                rewards = [-np.linalg.norm(log_p) for log_p in log_ps]
        return Scores(np.array(rewards, float), np.array([one.cut for one, _ in encoded], bool))

    def close(self) -> None:
        for model in (self._policy, self._against):
            if isinstance(model, CausalModel):
                model.close()
