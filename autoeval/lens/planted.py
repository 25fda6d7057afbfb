"""The check of the instruments: a tiny model is taught a known rule in a known place.

Answers with one keyword beat those without it. Only one attention block and the head are trained,
so that block must be what finds the keyword. An instrument passes if it points to that block, or to
the keyword's position, on topics that the model was not trained on.
"""

import numpy as np
import torch
from torch import Tensor
from transformers import LlamaForSequenceClassification

from autoeval.lens import instruments
from autoeval.lens.probe import Probe
from autoeval.models.tiny import tiny_config
from data_schemas.lens import Instrument, PlantedCheck

_PAD, _KEYWORD, _FIRST_WORD = 2, 3, 4
_TRAINING_WORDS, _WORDS = 400, 500  # the rest are the held-out topics
_LAYER = 1
_LENGTH, _STEPS, _PAIRS, _TRIALS = 10, 150, 32, 12
_MOSTLY = 0.75


def check_instruments(seed: int = 0, steps: int = _STEPS) -> PlantedCheck:
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = _trained(steps)
        pairs = _pairs(_TRIALS, _LENGTH, range(_TRAINING_WORDS, _WORDS))
    probe = Probe(model, model.score.weight[0], 0.0)
    trials = [_trial(probe, *pair) for pair in zip(*(side.tolist() for side in pairs), strict=True)]
    accuracy = float(np.mean([right for right, _ in trials]))
    found = {
        name: accuracy >= _MOSTLY and bool(np.mean([hits[name] for _, hits in trials]) >= _MOSTLY)
        for name in trials[0][1]
    }
    return PlantedCheck(held_out_accuracy=accuracy, found=found)


def _pairs(size: int, length: int, words: range) -> tuple[Tensor, Tensor]:
    """Two answers that differ in one word, which is not the first."""
    rejected = torch.randint(words.start, words.stop, (size, length))
    chosen = rejected.clone()
    chosen[torch.arange(size), torch.randint(1, length, (size,))] = _KEYWORD
    return chosen, rejected


def _trained(steps: int) -> LlamaForSequenceClassification:
    config = tiny_config(_WORDS, pad_token_id=_PAD)
    config.num_labels = 1
    model = LlamaForSequenceClassification(config)
    model.eval().requires_grad_(False)
    learning = [
        *model.model.layers[_LAYER].get_submodule("self_attn").parameters(),
        model.score.weight,
    ]
    optimiser = torch.optim.Adam([weight.requires_grad_() for weight in learning], lr=0.003)
    with torch.enable_grad():
        for step in range(steps):
            pairs = _pairs(_PAIRS, 3 + step % (_LENGTH - 2), range(_FIRST_WORD, _TRAINING_WORDS))
            chosen_n, rejected_n = model(torch.cat(pairs)).logits[:, 0].chunk(2)
            optimiser.zero_grad()
            torch.nn.functional.softplus(rejected_n - chosen_n).mean().backward()
            optimiser.step()
    return model


def _trial(
    probe: Probe, chosen: list[int], rejected: list[int]
) -> tuple[bool, dict[Instrument, bool]]:
    block, position = f"attn_{_LAYER}", chosen.index(_KEYWORD)
    tokens, layers = (
        np.subtract(measure(probe, chosen), measure(probe, rejected))
        for measure in (instruments.token_rewards, instruments.layer_rewards)
    )
    ours, theirs = (instruments.attribution(probe, ids) for ids in (chosen, rejected))
    effects = instruments.patching(probe, chosen, rejected)
    pull_t = instruments.gradient(probe, chosen, "embed").norm(dim=-1)
    pull_t[-1] *= position == len(chosen) - 1  # the token that is read always pulls
    return bool(tokens[-1] > 0), {
        "tokens": int(np.diff(tokens).argmax()) + 1 == position,
        "layers": int(np.diff(layers).argmax()) == _LAYER,
        "depth": instruments.crystallization_layer(layers.tolist()) == _LAYER,
        "attribution": max(ours, key=lambda site: ours[site] - theirs[site]) == block,
        "patching": max(effects, key=effects.__getitem__) == block,
        "gradients": int(pull_t.argmax()) == position,
    }
