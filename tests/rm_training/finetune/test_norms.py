from pkgutil import resolve_name

import pytest
import torch

from rm_training.finetune.norms import FUSABLE, fuse_norms


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("kind", sorted(FUSABLE))
def test_a_fused_norm_has_the_values_and_gradients_of_its_own_forward_pass(kind, frozen):
    torch.manual_seed(0)
    norm = resolve_name(kind)(24, eps=0.1)
    norm.weight.data.normal_()
    norm.requires_grad_(not frozen)
    states = (torch.randn(2, 5, 3, 24) + 2).transpose(1, 2).requires_grad_()
    gradient, trained = torch.randn(2, 24, 3, 5).movedim(1, -1), [] if frozen else [norm.weight]

    def results():
        normed = norm(states)
        return normed.grad_fn.name(), [
            normed,
            *torch.autograd.grad(normed, [states, *trained], gradient),
        ]

    own, expected = results()
    fuse_norms(norm)
    fused, found = results()
    assert fused != own
    torch.testing.assert_close(found, expected)
    assert torch.equal(norm(states.bfloat16()), type(norm).forward(norm, states.bfloat16()))
