"""The measurements, on token ids. A reward is read at the last token."""

from itertools import accumulate

import torch
from torch import Tensor

from autoeval.lens.probe import Probe
from autoeval.models.devices import needing_memory
from autoeval.models.token_ids import shared_start

_NO_GAP = 1e-8


@torch.no_grad()
def token_rewards(probe: Probe, ids: list[int]) -> list[float]:
    return probe.run(ids).rewards_t.tolist()


@torch.no_grad()
def attribution(probe: Probe, ids: list[int]) -> dict[str, float]:
    """Each site's direct share of the reward, final norm included. With `bias` they sum to it."""
    trace = probe.run(ids)
    direction_d, bias = probe.through_norm(trace.residual_td[-1])
    shares = {site: float(trace.writes[site][-1] @ direction_d) for site in probe.sites}
    return {"bias": bias} | shares


def layer_rewards(probe: Probe, ids: list[int]) -> list[float]:
    """The reward written so far after the embedding and each layer. The last is the reward."""
    return list(accumulate(attribution(probe, ids).values()))[1::2]


def crystallization_layer(gaps: list[float]) -> int:
    """Where a gap first reaches half its final value; -1 is the embedding."""
    final = gaps[-1] if abs(gaps[-1]) >= _NO_GAP else max(gaps, key=abs)
    if abs(final) < _NO_GAP:
        return len(gaps) - 2
    return next(at for at, gap in enumerate(gaps) if gap / final >= 0.5) - 1


@torch.no_grad()
def patching(probe: Probe, chosen: list[int], rejected: list[int]) -> dict[str, float]:
    """How far the chosen answer's reward falls when a block writes what it did for the other.

    The tokens that both end with are lined up from the end, and the rest from the start. Lining
    all up from the start would mostly measure how far the closing template was displaced.
    """
    reward, other = probe.run(chosen).rewards_t[-1], probe.run(rejected).writes
    tail = max(1, shared_start(chosen[::-1], rejected[::-1]))
    head, effects = min(len(chosen), len(rejected)) - tail, {}
    for site in probe.sites[1:]:

        def patch(write_td: Tensor, theirs_td: Tensor = other[site]) -> Tensor:
            return torch.cat([theirs_td[:head], write_td[head:-tail], theirs_td[-tail:]])

        effects[site] = float(reward - probe.run(chosen, {site: patch}).rewards_t[-1])
    return effects


@needing_memory()
def gradient(probe: Probe, ids: list[int], site: str) -> Tensor:
    """Tokens x width: of the reward, in what the site writes at each token."""
    return _differentiated(probe, ids, site, again=False)[1]


@needing_memory()
def hessian_products(probe: Probe, ids: list[int], site: str, vectors_kd: Tensor) -> Tensor:
    """The reward's Hessian in the site's write at the last token, times each vector."""
    nudge_td, gradient_td = _differentiated(probe, ids, site, again=True)
    return torch.stack(
        [
            torch.autograd.grad(
                gradient_td[-1], nudge_td, vector_d.to(nudge_td), retain_graph=True
            )[0][-1]
            for vector_d in vectors_kd
        ]
    )


def _differentiated(probe: Probe, ids: list[int], site: str, again: bool) -> tuple[Tensor, Tensor]:
    nudges: list[Tensor] = []

    def nudged(write_td: Tensor) -> Tensor:
        nudges.append(torch.zeros_like(write_td, requires_grad=True))
        return write_td + nudges[0]

    # Fused attention has no second derivative.
    with torch.enable_grad(), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        reward = probe.run(ids, {site: nudged}).rewards_t[-1]
        return nudges[0], torch.autograd.grad(reward, nudges[0], create_graph=again)[0]
