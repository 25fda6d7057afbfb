from functools import cache

import numpy as np
import pytest
import torch

import pipelines
from autoeval.data.conversations import exchange
from autoeval.errors import InputError
from autoeval.judges.generative.readout import GenerativeJudge
from autoeval.lens import Lens, instruments, planted
from autoeval.lens.planted import check_instruments
from tests.support.command_line import command
from tests.support.tiny_reward_models import rewrite_weights, save_tiny_model

PROMPT, CHOSEN, REJECTED = "w1 w2", "w3 good w4 w5", "w3 bad"
NO_PICTURE = "pipelines.commands.inspect.inspection_picture", lambda _: b""  # drawing is slow


def unsettle_norms(weights):
    """A fresh norm has a gain of 1 and no bias, and would hide an attribution that ignores it."""
    for name, weight in weights.items():
        if "norm" in name or "ln_" in name:
            weight += 0.5 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=["llama", "qwen3", "gemma2", "gpt2", "verdict"])
def lens(request, tmp_path_factory):
    if request.param == "verdict":
        judge = GenerativeJudge.from_tiny(seed=0)
        unsettle_norms(judge.causal.model.state_dict())
        return Lens(judge)
    folder = tmp_path_factory.mktemp(request.param)
    save_tiny_model(folder, request.param, labels=1, initializer_range=0.2)
    rewrite_weights(folder, unsettle_norms)
    return Lens(f"rm:{folder}")


@pytest.fixture(scope="module", autouse=True)
def _planted_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planted, "_trained", cache(planted._trained))
        yield


def test_tokens_layers_and_attributions_all_end_at_the_judges_own_reward(lens):
    reward = lens.judge.scorer.score([exchange(PROMPT, CHOSEN)]).rewards[0]
    assert abs(reward) > 0.01
    assert sum(lens.attribution(PROMPT, CHOSEN).values) == pytest.approx(reward, abs=1e-4)
    assert lens.layers(PROMPT, CHOSEN).values[-1] == pytest.approx(reward, abs=1e-4)
    tokens = lens.tokens(PROMPT, CHOSEN)
    assert tokens.values[-1] == pytest.approx(reward, abs=1e-4)
    assert CHOSEN.replace(" ", "") in "".join(tokens.labels).replace(" ", "")


def test_gradients_and_hessian_products_match_finite_differences(lens):
    ids, site, step = lens.ids(PROMPT, CHOSEN), "attn_0", 0.01
    vector = torch.nn.functional.normalize(
        torch.randn(32, generator=torch.Generator().manual_seed(0)), dim=0
    )

    def nudged(size):
        nudge = torch.zeros(len(ids), 32)
        nudge[-1] = size * vector
        reward = lens.probe.run(
            ids, {site: lambda write: write + nudge.requires_grad_()}
        ).rewards_t[-1]
        return reward.item(), torch.autograd.grad(reward, nudge)[0][-1].numpy()

    (up, slope_up), (down, slope_down) = nudged(step), nudged(-step)
    slope = np.dot(lens.gradient(PROMPT, CHOSEN, site).values, vector.numpy())
    assert slope == pytest.approx((up - down) / (2 * step), rel=0.01, abs=1e-4)
    (product,) = lens.hvp(PROMPT, CHOSEN, site, [vector])
    difference = (slope_up - slope_down) / (2 * step)
    assert np.linalg.norm(product.values - difference) < 0.01 * np.linalg.norm(difference)


def test_patching_with_the_same_answer_changes_nothing(lens):
    assert set(lens.patching(PROMPT, CHOSEN, CHOSEN).values) == {0}
    assert all(lens.patching(PROMPT, CHOSEN, REJECTED).values)
    assert all(lens.patching(PROMPT, REJECTED, CHOSEN).values)


@pytest.mark.parametrize(
    ("gaps", "layer"),
    [
        ([0, 1, 6, 10], 1),
        ([0, 9, -6, -10], 1),
        ([8, 1, 1, 10], -1),
        ([0, 1, 8, 0], 1),
        ([0, 0, 0], 1),
    ],
)
def test_the_crystallization_layer(gaps, layer):
    assert instruments.crystallization_layer(gaps) == layer


def test_a_reading_is_exploratory_until_its_instrument_finds_a_planted_rule():
    lens = Lens(GenerativeJudge.from_tiny())
    before = lens.depth(PROMPT, CHOSEN, REJECTED)
    assert (before.trust, before.gauge) == ("exploratory", "invariant")
    check = lens.check()
    assert check.held_out_accuracy == 1
    assert all(check.found[name] for name in ("tokens", "layers", "attribution", "patching"))
    assert lens.depth(PROMPT, CHOSEN, REJECTED).trust == "calibrated"
    assert lens.hvp(PROMPT, CHOSEN, "mlp_0", [np.ones(32)])[0].trust == "exploratory"
    assert not any(check_instruments(steps=0).found.values())


def test_the_check_fails_an_instrument_that_is_wrong(monkeypatch):
    honest = instruments.patching
    monkeypatch.setattr(instruments, "patching", lambda probe, a, b: honest(probe, b, a))
    found = check_instruments().found
    assert (found["patching"], found["attribution"]) == (False, True)


def test_the_command_saves_readings_and_a_picture(tmp_path, capsys):
    judge = "rm:" + save_tiny_model(tmp_path / "model", "qwen3", labels=1)
    texts = ("--prompt", PROMPT, "--chosen", "$\\oops$ good", "--rejected", "", "--out", tmp_path)
    assert "exploratory" in command(capsys, "inspect", "--judge", judge, *texts).out
    assert (tmp_path / "inspection.png").read_bytes().startswith(b"\x89PNG")
    assert "and not inspection" in command(capsys, "inspect", "--judge", "length", *texts).error
    with pytest.raises(InputError, match="cannot be inspected"):
        Lens("rm:" + save_tiny_model(tmp_path / "encoder", "bert", labels=1))


def test_a_cut_text_is_reported_and_what_cannot_be_read_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(*NO_PICTURE)
    judge = GenerativeJudge.from_tiny(max_length=400)
    warnings = pipelines.inspect(judge, "Q", "a" * 500, "b", out=tmp_path).warnings
    assert ["chosen" in text for text in warnings if "shortened" in text] == [True]
    with pytest.raises(InputError, match="no gap"):
        pipelines.inspect(judge, "Q", "a", "a", out=tmp_path)
    for vectors in ([], [[1, 2]], np.ones(32)):
        with pytest.raises(InputError, match="32 numbers"):
            Lens(judge).hvp("Q", "a", "mlp_0", vectors)


def test_half_a_character_is_read_and_only_a_low_confidence_is_a_warning(
    tmp_path, capsys, monkeypatch
):
    judge = GenerativeJudge.from_tiny()
    result = pipelines.inspect(judge, "Q \ud83d", "a \udcff", "b", out=tmp_path)
    assert result.rewards["chosen"] == pytest.approx(Lens(judge).reward("Q \ufffd", "a \ufffd"))
    assert any("confidence 0.00" in warning for warning in result.warnings)

    monkeypatch.setattr(*NO_PICTURE)
    head = judge.causal.model.get_output_embeddings()
    head.bias = torch.nn.Parameter(torch.zeros(head.out_features))
    head.bias.data[judge.label_ids("verdict")] = 20.0
    warnings = pipelines.inspect(judge, "Q", "a", "b", out=tmp_path).warnings
    assert not any("confidence" in warning for warning in warnings)
    assert "confidence 1.00" in capsys.readouterr().err
