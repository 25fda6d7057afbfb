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
from data_schemas.judges import JudgeSettings, ReferenceFree
from data_schemas.messages import Conversation


def dpo_judge(model: str, settings: JudgeSettings) -> RewardJudge:
    if (settings.reference is None) == (settings.reference_free is None):
        raise InputError(
            f"dpo:{model} needs the model that its training started from, and a guess would give "
            "wrong rewards. Give either --reference MODEL, or --reference-free sum, avg or norm."
        )
    trusted = bool(settings.trust_remote_code)
    policy = CausalModel(model, settings.revision, trusted)
    reference = CausalModel(settings.reference, trusted=trusted) if settings.reference else None
    scorer = ImplicitReward(
        policy, reference or settings.reference_free or "sum", settings.max_length
    )
    identity = {
        "judge": "dpo",
        "model": policy.version,
        "reference": reference.version if reference else settings.reference_free,
        "max_length": scorer.encoder.max_length,
    }
    judge = RewardJudge(f"dpo:{model}", scorer, identity, raw=True)
    if reference is None:
        judge.cautions.append(
            f"dpo:{model} has no reference, so its reward is only how likely it finds an answer. "
            "That is not the reward that DPO trained, and it depends heavily on length."
        )
    return judge


class ImplicitReward(Scorer):
    gpus = 1

    def __init__(
        self, policy: CausalModel, against: CausalModel | ReferenceFree, max_length: int | None
    ) -> None:
        self._policy, self._against = policy, against
        self.encoder = policy.encoder(max_length)
        if isinstance(against, CausalModel):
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
        rewards, cut = np.zeros(len(conversations)), np.zeros(len(conversations), bool)
        for at, conversation in enumerate(conversations):
            (ids, cut[at], *_), start = self.encoder.encode_response(conversation)
            log_p = self._policy.log_probabilities(ids, start)[0].double()
            match self._against:
                case CausalModel():
                    rewards[at] = (log_p - self._against.log_probabilities(ids, start)[0]).sum()
                case "sum":
                    rewards[at] = log_p.sum()
                case "avg":
                    rewards[at] = log_p.mean()
                case "norm":
                    rewards[at] = -log_p.norm()
        return Scores(rewards, cut)

    def close(self) -> None:
        for model in (self._policy, self._against):
            if isinstance(model, CausalModel):
                model.close()
