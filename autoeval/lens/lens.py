"""A judge under the lens: readings of its reward for texts."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from autoeval.data.conversations import exchange
from autoeval.errors import InputError
from autoeval.judges.generative.readout import GenerativeJudge
from autoeval.judges.generative.votes import VerdictRewards
from autoeval.judges.neural.classifier import head_modules
from autoeval.judges.neural.transformer import TransformerScorer
from autoeval.judges.opening import open_judge
from autoeval.judges.reward import RewardJudge
from autoeval.lens import instruments
from autoeval.lens.planted import check_instruments
from autoeval.lens.probe import Probe, unsupported
from autoeval.models.devices import needing_memory
from autoeval.models.encoding import Inputs
from autoeval.models.token_ids import before_padding, shared_start
from data_schemas.judges import JudgeSettings
from data_schemas.lens import Gauge, Instrument, PlantedCheck, Reading

_GAUGES: Mapping[Instrument, Gauge] = {
    "depth": "invariant",
    "gradients": "covariant",
    "hvp": "covariant",
}
_AGREEMENT = 1e-3


class Lens:
    """For a decoder reward model, or a generative judge's `verdict`. It runs in float32.

    Args:
        judge: As for any command: `rm:MODEL`, a trained folder, `llm:MODEL` or a GenerativeJudge.
    """

    @needing_memory()
    def __init__(self, judge: Any, settings: JudgeSettings | None = None) -> None:
        self.judge = opened = open_judge(judge, settings=settings)
        opened.require("inspection")
        assert isinstance(opened, RewardJudge)
        self._check: PlantedCheck | None = None
        self._generative: GenerativeJudge | None = None
        if isinstance(opened, VerdictRewards):
            self._generative = opened.generative
            model, self._encoder = opened.generative.causal.model.float(), opened.generative.encoder
            head: Any = model.get_output_embeddings()
            rows, signs = opened.generative.label_ids("verdict"), [1.0, -1.0]
        else:
            assert isinstance(opened.scorer, TransformerScorer)
            model, self._encoder = opened.scorer.loaded()
            heads = [module for module in head_modules(model.float()) if list(module.parameters())]
            head, rows, signs = heads[0], [0], [1.0]
            if len(heads) > 1 or not isinstance(head, nn.Linear):
                raise unsupported(opened.name, "its head is not linear")
        mix = head.weight.new_tensor(signs)
        bias = 0.0 if head.bias is None else float(mix @ head.bias[rows].detach())
        self.probe = Probe(model, mix @ head.weight[rows], bias)
        self._pad = None if self._generative else model.config.get_text_config().pad_token_id

        reward = self.reward("Hello", "Hello")
        own = opened.scorer.score([exchange("Hello", "Hello")]).rewards[0]
        if abs(reward - own) > _AGREEMENT * max(1, abs(own)):
            raise unsupported(opened.name, "its reward is not a direction in its last hidden state")

    def check(self, seed: int = 0) -> PlantedCheck:
        """Tries the instruments on a planted rule. Those that find it stop being exploratory."""
        self._check = check_instruments(seed)
        return self._check

    def ids(self, prompt: str, response: str) -> list[int]:
        """What the judge reads, up to the token at which its reward is read."""
        return before_padding(self._encoded(prompt, response).ids, self._pad)

    def cuts(self, prompt: str, response: str) -> bool:
        """Whether the texts are too long for the judge to read whole."""
        return self._encoded(prompt, response).cut

    def reward(self, prompt: str, response: str) -> float:
        return instruments.token_rewards(self.probe, self.ids(prompt, response))[-1]

    def tokens(self, prompt: str, response: str) -> Reading:
        """The readout at each token from the response's first on. The last is the reward."""
        ids, bare = self.ids(prompt, response), self.ids(prompt, "")
        start = min(shared_start(ids, bare), len(ids) - 1)
        labels = [str(self._encoder.tokenizer.decode([token])) for token in ids[start:]]
        return self._reading("tokens", labels, instruments.token_rewards(self.probe, ids)[start:])

    def layers(self, prompt: str, response: str) -> Reading:
        values = instruments.layer_rewards(self.probe, self.ids(prompt, response))
        return self._reading("layers", ["embed", *map(str, range(self.probe.layers))], values)

    def depth(self, prompt: str, chosen: str, rejected: str) -> Reading:
        """Crystallization depth: the share of the layers before half of the gap is written."""
        gaps = np.subtract(self.layers(prompt, chosen).values, self.layers(prompt, rejected).values)
        layer = instruments.crystallization_layer(gaps.tolist())
        return self._reading("depth", [f"layer {layer}"], [layer / self.probe.layers])

    def attribution(self, prompt: str, response: str) -> Reading:
        shares = instruments.attribution(self.probe, self.ids(prompt, response))
        return self._reading("attribution", shares, shares.values())

    def patching(self, prompt: str, chosen: str, rejected: str) -> Reading:
        effects = instruments.patching(
            self.probe, self.ids(prompt, chosen), self.ids(prompt, rejected)
        )
        return self._reading("patching", effects, effects.values())

    def gradient(self, prompt: str, response: str, site: str) -> Reading:
        """Of the reward, in what a site such as "mlp_3" writes at the last token."""
        values = instruments.gradient(self.probe, self.ids(prompt, response), site)[-1].tolist()
        return self._reading("gradients", map(str, range(len(values))), values)

    def hvp(
        self, prompt: str, response: str, site: str, vectors: Iterable[Iterable[float]]
    ) -> list[Reading]:
        """The reward's Hessian in that same write, times each vector."""
        try:
            vectors_kd = torch.tensor([[float(value) for value in vector] for vector in vectors])
        except (TypeError, ValueError):
            vectors_kd = torch.zeros(0)
        if vectors_kd.shape[1:] != (self.probe.width,):
            raise InputError(f"hvp takes a list of vectors. Give each {self.probe.width} numbers.")
        products = instruments.hessian_products(
            self.probe, self.ids(prompt, response), site, vectors_kd
        )
        return [self._reading("hvp", map(str, range(len(row))), row) for row in products.tolist()]

    def _encoded(self, prompt: str, response: str) -> Inputs:
        conversation = exchange(prompt, response)
        if self._generative:
            return self._generative.question([conversation], "verdict")
        return self._encoder.encode(conversation)

    def _reading(
        self, instrument: Instrument, labels: Iterable[str], values: Iterable[float]
    ) -> Reading:
        found = self._check is not None and self._check.found.get(instrument, False)
        return Reading(
            instrument=instrument,
            gauge=_GAUGES.get(instrument, "raw"),
            trust="calibrated" if found else "exploratory",
            labels=list(labels),
            values=list(values),
        )
